"""What the API takes and gives. These types both check requests and make the OpenAPI schema."""

from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, Generic, Literal, Self, TypeVar
from uuid import UUID

from msgspec import UNSET, Meta, Struct, UnsetType

from dispatch import models
from dispatch.client.steering import Resumption
from ledger.log import LAST_SEQ
from ledger.values import AskKind, Status, Stop

T = TypeVar("T")

MAX_PAGE = 500
MAX_WAIT_SECONDS = 30

Limit = Annotated[int, Meta(ge=1, le=MAX_PAGE, description="The size of a page.")]
Seq = Annotated[int, Meta(ge=1, le=LAST_SEQ)]
Text = Annotated[str, Meta(min_length=1)]
Instant = Annotated[datetime, Meta(tz=True)]


class Input(Struct, forbid_unknown_fields=True):
    pass


class ById(Input):
    after: Annotated[UUID, Meta(description="The last id of the page before.")] | UnsetType = UNSET
    limit: Limit = 100


class ByNumber(Input):
    after: Annotated[int, Meta(ge=0, le=2**53, description="Where the page before ended.")] = 0
    limit: Limit = 100


class TaskFilter(ById):
    status: Status | UnsetType = UNSET
    agent: Annotated[str, Meta(min_length=1, max_length=100)] | UnsetType = UNSET


class AskFilter(ById):
    task: Annotated[UUID, Meta(description="Only this task's and its children's.")] | UnsetType = (
        UNSET
    )
    decidable: Annotated[bool, Meta(description="Only those that you may decide.")] = False


class StateQuery(Input):
    at: Annotated[Seq, Meta(description="Fold only as far as this seq.")] | UnsetType = UNSET
    wait: Annotated[
        float,
        Meta(ge=0, le=MAX_WAIT_SECONDS, description="Seconds to wait while the task is at work."),
    ] = 0


class Start(Input):
    agent: Text
    goal: Text
    conversation: bool = False


class Send(Input):
    text: Annotated[str, Meta(description="It may be blank when files are attached.")] = ""


class Signal(Input):
    kind: Text
    payload: Any = None


class ReturnPoint(Input):
    seq: Annotated[Seq, Meta(description="The seq of a user message.")]


class Approve(Input):
    arguments: Annotated[dict[str, Any], Meta(description="Replaces the call's own.")] | None = None


class Deny(Input):
    reason: str = ""


class Answer(Input):
    text: Text


class Resolve(Input):
    outcome: Literal["done", "retry", "failed", "extend", "stop"]


class Page(Struct, Generic[T]):
    results: list[T]
    next: Annotated[str, Meta(description="The next page's URL.")] | None


class Accepted(Struct):
    """The input is stored, and a worker will record it."""

    accepted: bool = True


class Resumed(Struct):
    result: Resumption


class AgentSummary(Struct):
    name: str
    description: str


class TaskSummary(Struct):
    """`goal` is only the start of a long goal. `reason` is what a suspended task waits for."""

    id: str
    agent: str
    goal: str
    conversation: bool
    status: Status
    reason: str | None
    problem: str | None
    owner: str | None
    parent: str | None
    imported: bool
    cost: Decimal
    unpriced: int
    tokens: int
    created_at: Instant
    updated_at: Instant

    @classmethod
    def of(cls, task: models.Task, *more: Any) -> Self:
        return cls(
            task.id,
            task.agent,
            task.goal,
            task.conversation,
            task.status,  # type: ignore[arg-type]
            task.reason or None,
            task.problem or None,
            _name(task.owner),
            task.parent_id,
            task.imported,
            # The column would spell nothing as 0E-9.
            Decimal(f"{task.cost.normalize():f}"),
            task.unpriced,
            task.tokens,
            task.created_at,
            task.updated_at,
            *more,
        )


class TaskDetail(TaskSummary):
    """`stop` is why the task failed, or why it cannot go on until it is resumed."""

    answer: Any
    stop: Stop | None


class AskSummary(Struct):
    """`outcome` is null while it is open. `authority` is "owner" or the permission needed."""

    id: str
    kind: AskKind
    task_id: str
    agent: str
    owner: str | None
    prompt: str
    tool: str | None
    arguments: Any
    choices: tuple[str, ...]
    authority: str
    decidable: bool
    outcome: str | None
    deadline: Instant | None
    created_at: Instant

    @classmethod
    def of(cls, ask: models.Ask, decidable: bool) -> Self:
        return cls(
            ask.id,
            ask.detail.kind,
            ask.task_id,
            ask.task.agent,
            _name(ask.task.owner),
            ask.prompt,
            ask.tool,
            ask.arguments,
            ask.choices,
            ask.authority,
            decidable and not ask.outcome,
            ask.outcome or None,
            ask.deadline,
            ask.created_at,
        )


class Event(Struct):
    """A payload over 4 KB is `{"$ref": {"hash": ...}}`, and is served as the task's content."""

    task_id: str
    seq: int
    type: str
    actor: str
    origin: str
    trace_id: str
    causation_id: int | None
    tool: str | None
    time: Annotated[str, Meta(extra_json_schema={"format": "date-time"})]
    payload: dict[str, Any]
    hash: str


class QueuedInput(Struct):
    id: int
    sender: str | None
    created_at: Instant
    input: Annotated[Any, Meta(description='Its `kind` is "message" or "signal".')]


class Error(Struct):
    """`code` is stable. `field` names the input at fault, if one is."""

    code: str
    message: str
    field: str | None


def _name(user: Any) -> str | None:
    return None if user is None else str(user.get_username())
