"""The immutable values that events carry and that state is made of."""

from datetime import datetime
from decimal import Decimal
from typing import Literal

from ledger.canonical import Record
from ledger.messages import Attachment, Message, Thinking

Status = Literal["pending", "running", "suspended", "completed", "failed", "cancelled"]
ENDED = ("completed", "failed", "cancelled")
AskKind = Literal["approval", "question", "budget", "parked"]


class Subject(Record, frozen=True):
    model: str
    pk: str


class Budget(Record, frozen=True):
    """Caps on a task together with its children. Cost is in US dollars; None is no cap."""

    cost: Decimal | None = None
    tokens: int | None = None
    iterations: int | None = None
    tool_calls: int | None = None


class Spend(Record, frozen=True):
    """`cost` covers the priced calls only; `unpriced` counts the others."""

    cost: Decimal
    unpriced: int
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    iterations: int
    tool_calls: int


class Todo(Record, frozen=True):
    text: str
    status: Literal["pending", "in_progress", "done"]


class ActiveContent(Record, frozen=True):
    name: str
    text: str


class TaskState(Record, frozen=True):
    """The Policy's slice. It changes only through a recorded TaskStatePatch."""

    goal: str
    todos: tuple[Todo, ...]
    decisions: tuple[str, ...]
    active_content: tuple[ActiveContent, ...]
    phase: str | None = None


class TaskStatePatch(Record, frozen=True):
    """Goal, phase and to-dos replace; decisions are added; `activate` names the agent's skills."""

    goal: str | None = None
    phase: str | None = None
    todos: tuple[Todo, ...] | None = None
    decisions: tuple[str, ...] | None = None
    activate: tuple[str, ...] | None = None


class Summary(Record, frozen=True):
    """Stands in for compacted messages, with the task's state as it was at that moment."""

    text: str
    task: TaskState


class TurnThinking(Record, frozen=True):
    """Vendors sign thinking for one exact request, so it is replayed only after that prefix."""

    digest: str
    blocks: tuple[Thinking, ...]


class Ask(Record, frozen=True):
    """Something that waits for one decision by a person."""

    id: str
    kind: AskKind
    prompt: str
    # "owner", or the permission that a decider needs.
    authority: str
    call_id: str | None = None
    tool: str | None = None
    arguments: str | None = None
    choices: tuple[str, ...] | None = None
    deadline: datetime | None = None


class Wait(Record, frozen=True):
    """What a tool call waits for, other than a person."""

    on: Literal["timer", "signal", "children"]
    signal: str | None = None
    deadline: datetime | None = None


class Stop(Record, frozen=True):
    """Why a task cannot go on until it is resumed."""

    code: str
    detail: str


class Denial(Record, frozen=True):
    action: Literal["tool", "spawn", "finish"]
    # A guard's name, or the actor who decided an ask.
    by: str
    reason: str
    tool: str | None = None
    call_id: str | None = None


class SideEffect(Record, frozen=True):
    """A call that changed something, or may have."""

    seq: int
    tool: str
    arguments: str
    certain: bool


class Baseline(Record, frozen=True):
    """The part of state that a rewind puts back."""

    messages: tuple[Message, ...]
    task: TaskState
    anchors: dict[str, int]
    thinking: dict[str, TurnThinking]
    files: dict[str, Attachment]
    summary: Summary | None = None
