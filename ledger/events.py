"""Event payloads. A class's name is its stored type, so names and fields are permanent."""

from datetime import datetime
from decimal import Decimal
from typing import Any

from ledger.canonical import Record
from ledger.messages import Attachment, ContentRef, Message, Usage
from ledger.values import (
    ActiveContent,
    Ask,
    Baseline,
    Budget,
    Denial,
    SideEffect,
    Spend,
    Stop,
    Subject,
    TaskStatePatch,
    TurnThinking,
    Wait,
)
from ledger.wakes import WakeEvent


class Payload(Record, frozen=True):
    pass


class TaskCreated(Payload, frozen=True):
    """The immutable header."""

    agent: str
    goal: str
    conversation: bool | None = None
    owner: str | None = None
    owner_name: str | None = None
    subject: Subject | None = None
    context: Any = None
    parent: str | None = None
    depth: int | None = None
    # The part of its parent's budget that a child may spend.
    share: Budget | None = None


class AgentBound(Payload, frozen=True):
    """The hash of the agent definition that runs the task from here on."""

    definition: str


class BudgetSet(Payload, frozen=True):
    budget: Budget


class MessagesAppended(Payload, frozen=True):
    messages: tuple[Message, ...]


class ContextPlanComposed(Payload, frozen=True):
    """With the state at this event, the plan gives the request that `digest` covers."""

    digest: str
    # Left out while the plan is the same as the last one.
    plan_ref: ContentRef | None = None
    # On a request for a summary: the messages recorded before this seq are its subject.
    summarise_before: int | None = None


class LLMRequestFinished(Payload, frozen=True):
    """`cost` is None when the price is unknown. A fold never reprices."""

    message: Message
    model: str
    usage: Usage
    cost: Decimal | None = None
    thinking: TurnThinking | None = None


class LLMRequestFailed(Payload, frozen=True):
    """`usage` and `cost` are set when a reply was paid for but could not be used."""

    model: str
    kind: str
    detail: str
    retry_at: datetime | None = None
    usage: Usage | None = None
    cost: Decimal | None = None


class ContextCompacted(Payload, frozen=True):
    """The summary stands in for the messages recorded before `keep_from`."""

    summary: str
    keep_from: int
    model: str | None = None
    usage: Usage | None = None
    cost: Decimal | None = None


class ToolCallStarted(Payload, frozen=True):
    call_id: str
    effect: str
    arguments: str


class ToolAttemptFailed(Payload, frozen=True):
    """A call raised or timed out and may have happened. `error` is only the exception's class."""

    call_id: str
    error: str


class ActionDenied(Payload, frozen=True):
    denial: Denial


class AnswerRejected(Payload, frozen=True):
    """The answer does not fit the agent's output type."""

    problem: str


class AskOpened(Payload, frozen=True):
    ask: Ask


class AskWithdrawn(Payload, frozen=True):
    ask_id: str


class WaitStarted(Payload, frozen=True):
    call_id: str
    wait: Wait


class SubtaskSpawned(Payload, frozen=True):
    call_id: str
    task_id: str
    agent: str
    share: Budget | None = None


class TaskStatePatched(Payload, frozen=True):
    """`content` holds the text of the skills that the patch activates."""

    patch: TaskStatePatch
    content: tuple[ActiveContent, ...] | None = None


class FileWritten(Payload, frozen=True):
    file: Attachment


class StepAttemptAbandoned(Payload, frozen=True):
    """Seals work that a lost worker left unfinished. `crashes` counts deaths at this point."""

    crashes: int
    call_ids: tuple[str, ...] | None = None


class TaskStopped(Payload, frozen=True):
    stop: Stop


class TaskSuspended(Payload, frozen=True):
    """`answered` ends a conversation's turn, whose answer is its last message unless given."""

    waits: tuple[str, ...]
    until: datetime | None = None
    answered: bool | None = None
    answer: Any = None


class TaskWoken(Payload, frozen=True):
    """The envelope's actor sent the wake; `sender` is that person's name at the time."""

    wake_event: WakeEvent
    wake_id: int | None = None
    sender: str | None = None


class TaskRewound(Payload, frozen=True):
    """Events from `to_seq` up to this one stay in the log but leave the conversation."""

    to_seq: int
    baseline: Baseline


class TaskForked(Payload, frozen=True):
    """Ends the stretch that was copied from another task, whose spending stays counted."""

    source: str
    source_seq: int
    spend: Spend
    replies: int
    side_effects: tuple[SideEffect, ...]


class TaskSnapshot(Payload, frozen=True):
    state_ref: ContentRef


class TaskCompleted(Payload, frozen=True):
    answer: Any = None


class TaskFailed(Payload, frozen=True):
    stop: Stop


class TaskCancelled(Payload, frozen=True):
    pass


PAYLOAD_TYPES: dict[str, type[Payload]] = {kind.__name__: kind for kind in Payload.__subclasses__()}


class Unknown(Payload, frozen=True):
    """Stands for the payload of a type that this version does not know."""


class Spilled(Record, frozen=True, rename={"ref": "$ref"}):
    """What an envelope stores in place of a payload that is over the cap."""

    ref: ContentRef
