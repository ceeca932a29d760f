"""The inputs that can wake a task, and the identity by which each is matched to a wait."""

from typing import Any, Literal

from ledger.canonical import Record
from ledger.messages import Attachment
from ledger.values import Spend, Status

Outcome = Literal[
    "approved", "denied", "answered", "done", "retry", "failed", "extend", "stop", "expired"
]


class _Wake(Record, frozen=True, tag_field="kind"):
    pass


class MessageSent(_Wake, frozen=True, tag="message"):
    """TaskWoken leaves the content out, since the MessagesAppended that follows holds it."""

    text: str | None = None
    files: tuple[Attachment, ...] | None = None


class AskDecided(_Wake, frozen=True, tag="decision"):
    ask_id: str
    outcome: Outcome
    # An answer, or the reason for a denial.
    text: str | None = None
    # JSON text, when an approver edited the call.
    arguments: str | None = None


class SignalSent(_Wake, frozen=True, tag="signal"):
    signal: str
    payload: Any = None


class TimerFired(_Wake, frozen=True, tag="timer"):
    """The deadline of a call's wait or, with no call, the time to try the model again."""

    call_id: str | None = None


class ChildEnded(_Wake, frozen=True, tag="child"):
    task_id: str
    status: Status
    spend: Spend
    answer: Any = None


class Interrupt(_Wake, frozen=True, tag="interrupt"):
    pass


class Cancel(_Wake, frozen=True, tag="cancel"):
    pass


class Resume(_Wake, frozen=True, tag="resume"):
    pass


class Rewind(_Wake, frozen=True, tag="rewind"):
    to_seq: int


WakeEvent = (
    MessageSent
    | AskDecided
    | SignalSent
    | TimerFired
    | ChildEnded
    | Interrupt
    | Cancel
    | Resume
    | Rewind
)
HALTING = (Interrupt, Cancel, Rewind)


def kind_of(wake: WakeEvent) -> str:
    return str(wake.__struct_config__.tag)


def identity_of(wake: WakeEvent) -> str | None:
    """The wait that this wake ends, or None if an open task takes it whatever it waits for."""
    match wake:
        case MessageSent():
            return "message"
        case AskDecided():
            return f"ask:{wake.ask_id}"
        case SignalSent():
            return f"signal:{wake.signal}"
    return None
