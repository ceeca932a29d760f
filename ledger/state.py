"""A task's state: four slices, and the little that belongs to none of them.

Only `ledger.fold` assigns to these classes. As with events, None is the only default. A field
that accumulates has none, so that a snapshot written before it existed fails to restore and is
discarded for a full replay.
"""

from datetime import datetime
from decimal import Decimal
from typing import Any, Literal

import msgspec

from ledger.events import PAYLOAD_TYPES, TaskCreated
from ledger.messages import Attachment, ContentRef, Message, Usage
from ledger.values import (
    ENDED,
    Ask,
    Budget,
    Denial,
    Spend,
    Status,
    Stop,
    Summary,
    TaskState,
    TurnThinking,
    Wait,
)
from ledger.wakes import ChildEnded


class _Folded(msgspec.Struct, omit_defaults=True):
    pass


class OpenCall(_Folded):
    """A tool call that has no result yet."""

    id: str
    name: str
    arguments: str
    seq: int
    # "doubt": it was started and its outcome was lost.
    phase: Literal["ready", "asking", "started", "doubt", "waiting"]
    approvals: tuple[str, ...]
    failures: int
    effect: str | None = None
    started_seq: int | None = None
    # The class of the exception that its last attempt ended with.
    error: str | None = None
    edited: bool | None = None
    wait: Wait | None = None
    # Each child's result, or None while it runs.
    children: dict[str, ChildEnded | None] | None = None


class RuntimeState(_Folded):
    """The Engine's slice."""

    messages: list[Message]
    calls: dict[str, OpenCall]
    asks: dict[str, Ask]
    # The Policy has already said that the open calls may go ahead, or made them itself.
    calls_accepted: bool
    calls_by_policy: bool
    awaiting_message: bool
    # Wakes recorded since the last suspension; their rows may still exist.
    recorded_wakes: list[int]
    # These count since a person last spoke or resumed the task. Signals restart the first two.
    steps: int
    repeats: int
    corrections: int
    model_failures: int
    # Who has approved the answer that is about to be given.
    approvals: tuple[str, ...]
    crashes: int
    last_transition: str
    # The answer that `approvals` are for, as their asks showed it.
    approved: str | None = None
    last_calls: str | None = None
    last_usage: Usage | None = None
    last_input_tokens: int | None = None
    # The reply that reported `last_input_tokens`.
    last_input_seq: int | None = None
    # A composed request that has no reply yet.
    request_seq: int | None = None
    overflowed: bool | None = None
    retry_at: datetime | None = None
    suspended_at: int | None = None
    stop: Stop | None = None
    # Set once an input has decided that the task ends.
    ending: Literal["cancelled", "forced", "budget_exhausted", "abandoned"] | None = None


class ContextState(_Folded):
    """Derived by fold: what shapes the next request, apart from the messages."""

    anchors: dict[str, int]
    # By the reply's seq, as text: canonical bytes can sort no other kind of key.
    thinking: dict[str, TurnThinking]
    files: dict[str, Attachment]
    plan_ref: ContentRef | None = None
    summary: Summary | None = None


class Subtask(_Folded):
    agent: str
    status: Status
    share: Budget | None = None
    spend: Spend | None = None


class UsageLine(_Folded):
    """A task's own use of one model on one day (UTC, counted from 1970)."""

    day: int
    model: str
    cost: Decimal
    unpriced: int
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    calls: int
    failures: int
    waited_micros: int


class GovernanceState(_Folded):
    """Derived by fold. Counters include children that have ended, and survive a rewind."""

    cost: Decimal
    unpriced: int
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    iterations: int
    tool_calls: int
    # This task's own replies, without summaries.
    replies: int
    denials: list[Denial]
    subtasks: dict[str, Subtask]
    usage: list[UsageLine]
    budget: Budget | None = None
    # The caps before any extension.
    first_budget: Budget | None = None
    definition: str | None = None
    model: str | None = None
    forked_from: str | None = None

    @property
    def has_unreported_children(self) -> bool:
        return any(task.spend is None for task in self.subtasks.values())

    @property
    def spend(self) -> Spend:
        return Spend(*(getattr(self, name) for name in Spend.__struct_fields__))


class State(_Folded):
    header: TaskCreated
    status: Status
    runtime: RuntimeState
    task: TaskState
    context: ContextState
    governance: GovernanceState
    seq: int
    created_at: int
    updated_at: int
    # Lets a reader that starts from a snapshot see that the stream is newer than itself.
    event_types: set[str]
    answer: Any = None
    failure: Stop | None = None
    snapshot_seq: int | None = None
    snapshot_size: int | None = None

    @property
    def ended(self) -> bool:
        return self.status in ENDED

    @property
    def unknown_types(self) -> set[str]:
        return self.event_types - PAYLOAD_TYPES.keys()

    def waits(self) -> list[str]:
        """The identities of the wakes that the task can take now."""
        runtime = self.runtime
        waits = [f"ask:{ask_id}" for ask_id in runtime.asks]
        if not waits and not runtime.calls:
            return ["message"]
        for call in runtime.calls.values():
            if call.wait:
                waits.append(f"signal:{call.wait.signal}" if call.wait.signal else call.wait.on)
        return waits

    def next_deadline(self) -> datetime | None:
        runtime = self.runtime
        deadlines = [runtime.retry_at, *(ask.deadline for ask in runtime.asks.values())]
        deadlines += [call.wait.deadline for call in runtime.calls.values() if call.wait]
        return min(filter(None, deadlines), default=None)


def genesis() -> State:
    """The state before any event."""
    return State(
        header=TaskCreated(agent="", goal=""),
        status="pending",
        runtime=RuntimeState(
            messages=[],
            calls={},
            asks={},
            calls_accepted=False,
            calls_by_policy=False,
            awaiting_message=False,
            recorded_wakes=[],
            steps=0,
            repeats=0,
            corrections=0,
            model_failures=0,
            approvals=(),
            crashes=0,
            last_transition="",
        ),
        task=TaskState(goal="", todos=(), decisions=(), active_content=()),
        context=ContextState(anchors={}, thinking={}, files={}),
        governance=GovernanceState(
            cost=Decimal(0),
            unpriced=0,
            input_tokens=0,
            output_tokens=0,
            cached_tokens=0,
            iterations=0,
            tool_calls=0,
            replies=0,
            denials=[],
            subtasks={},
            usage=[],
        ),
        seq=0,
        created_at=0,
        updated_at=0,
        event_types=set(),
    )
