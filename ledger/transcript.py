"""Views of a log that reach behind compaction: all that was said, and all that was done."""

from collections.abc import Iterable
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from ledger import events
from ledger.envelope import Envelope
from ledger.messages import Message
from ledger.values import SideEffect

# The only types that `transcript` needs to be given.
MESSAGE_TYPES = ("LLMRequestFinished", "MessagesAppended", "TaskRewound")


class Said(msgspec.Struct, frozen=True, gc=False):
    """All that a transcript needs of an envelope."""

    seq: int
    payload: events.Payload


E = TypeVar("E", bound=Envelope | Said)


def without_rewound(log: Iterable[E]) -> list[E]:
    live: list[E] = []
    for event in log:
        if isinstance(event.payload, events.TaskRewound):
            while live and live[-1].seq >= event.payload.to_seq:
                live.pop()
        else:
            live.append(event)
    return live


def transcript(log: Iterable[Envelope | Said]) -> list[Message]:
    messages: list[Message] = []
    for event in without_rewound(log):
        payload = event.payload
        if isinstance(payload, events.LLMRequestFinished):
            messages.append(replace(payload.message, seq=event.seq))
        elif isinstance(payload, events.MessagesAppended):
            for message in payload.messages:
                messages.append(replace(message, seq=event.seq))
    return messages


def is_rewind_point(message: Message) -> bool:
    return message.role == "user" and message.origin in ("human", None)


def side_effects(log: Iterable[Envelope]) -> list[SideEffect]:
    """The calls that changed something or may have, in rewound stretches too."""
    found: dict[str | int, SideEffect] = {}
    for event in log:
        match payload := event.payload:
            case events.TaskForked():
                found.update(enumerate(payload.side_effects))
            case events.ToolCallStarted(effect="atomic" | "idempotent" | "external"):
                effect = SideEffect(event.seq, event.tool or "", payload.arguments, certain=False)
                found[payload.call_id] = effect
            case events.SubtaskSpawned():
                found[payload.task_id] = SideEffect(event.seq, "delegate", payload.agent, False)
            case events.MessagesAppended(messages=[Message(call_id=str(call_id)) as result]):
                if call_id in found and result.failure is None:
                    found[call_id] = replace(found[call_id], certain=True)
                elif result.failure != "unknown":
                    found.pop(call_id, None)
    return list(found.values())
