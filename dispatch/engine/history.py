"""Rewind and fork: going back to just before a user message, and forgetting nothing."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from dispatch import clock
from dispatch.engine.core import Engine, mint_call_ids
from ledger import events, log
from ledger.envelope import Envelope
from ledger.journal import Journal
from ledger.messages import ContentRef, Message
from ledger.state import State
from ledger.transcript import (
    is_rewind_point,
    side_effects,
    without_rewound,
)
from ledger.values import Baseline, SideEffect

_MAX_LISTED = 30


class Rewind(NamedTuple):
    to_seq: int
    baseline: Baseline


def can_return_to(task_id: str, seq: int) -> bool:
    messages = log.messages(task_id, after=seq - 1)
    return bool(messages) and messages[0].seq == seq and is_rewind_point(messages[0])


def prepare_rewind(engine: Engine, to_seq: int) -> Rewind | None:
    """None if an earlier rewind has already taken that message away."""
    hold, task_id = engine.hold, engine.hold.lease.task_id
    hold.commit()
    if not hold.resources.log.run(can_return_to, task_id, to_seq):
        return None
    then = hold.resources.log.run(log.load, task_id, to_seq - 1).state
    context = then.context
    baseline = Baseline(
        tuple(then.runtime.messages),
        then.task,
        context.anchors,
        context.thinking,
        context.files,
        context.summary,
    )
    return Rewind(to_seq, baseline)


def rewind(engine: Engine, to: Rewind, cause: int) -> None:
    hold = engine.hold
    whole = hold.resources.log.run(log.read, hold.lease.task_id) + hold.journal.events
    engine.record(events.TaskRewound(*to), cause=cause)
    _tell_of(hold.journal, [effect for effect in side_effects(whole) if effect.seq >= to.to_seq])


def fork(journal: Journal, source: Sequence[Envelope], state: State, seq: int, actor: str) -> None:
    """Record again, in a new stream, what `source` had said and noted before `seq`.

    Its model calls and tool runs are not copied, since they happened only once.
    """
    moved: dict[int, int] = {}
    call_ids: dict[str, str] = {}
    for event in without_rewound(source):
        if event.seq >= seq:
            break
        moved[event.seq] = journal.state.seq + 1
        if copy := _copy(event.payload, moved, call_ids, journal.state.seq + 1):
            journal.record(copy, clock.micros(), f"fork:{event.actor}"[:200], "system")
    effects = side_effects(source)
    end = journal.state.seq + 1
    inherited = tuple(replace(effect, seq=moved.get(effect.seq, end)) for effect in effects)
    governance = state.governance
    forked = events.TaskForked(
        source[0].task_id, seq, governance.spend, governance.replies, inherited
    )
    journal.record(forked, clock.micros(), actor, "system")
    _tell_of(journal, [effect for effect in effects if effect.seq >= seq])
    journal.record(events.TaskSuspended(("message",)), clock.micros())


def files_in(journal: Journal) -> set[ContentRef]:
    """The blobs that a fork must link for itself, to outlive its source."""
    refs = set()
    for event in journal.events:
        if isinstance(event.payload, events.FileWritten):
            refs.add(event.payload.file.ref)
        for message in getattr(event.payload, "messages", ()):
            refs.update(file.ref for file in (*(message.files or ()), message.whole) if file)
    return refs


def _copy(
    payload: events.Payload, moved: dict[int, int], call_ids: dict[str, str], seq: int
) -> events.Payload | None:
    def renumbered(message: Message) -> Message:
        calls = mint_call_ids(message.calls or (), seq)
        call_ids.update(
            (old.id, new.id) for old, new in zip(message.calls or (), calls or (), strict=True)
        )
        return replace(message, calls=calls, call_id=call_ids.get(message.call_id or ""))

    match payload:
        case events.LLMRequestFinished():
            return events.MessagesAppended((renumbered(payload.message),))
        case events.MessagesAppended():
            return events.MessagesAppended(tuple(map(renumbered, payload.messages)))
        case events.ContextCompacted():
            return events.ContextCompacted(payload.summary, moved.get(payload.keep_from, seq))
        case events.TaskStatePatched() | events.FileWritten():
            return payload
    return None


def _tell_of(journal: Journal, effects: Sequence[SideEffect]) -> None:
    if not effects:
        return
    lines = [
        "The conversation has been taken back to this point, but the world has not. "
        "These calls from the part that was dropped still stand:"
    ]
    for effect in effects[-_MAX_LISTED:]:
        doubt = "" if effect.certain else " (it may have had effects)"
        lines.append(f"- {effect.tool} with {effect.arguments[:300]!r}{doubt}")
    if len(effects) > _MAX_LISTED:
        lines.append(f"- and {len(effects) - _MAX_LISTED} earlier calls")
    Engine.append_user_message(journal, "\n".join(lines), "system")
