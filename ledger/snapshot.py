"""Snapshots: a state whose conversation is left in the log and only pointed at."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from ledger import events
from ledger.canonical import Record, restore, to_canonical_bytes
from ledger.envelope import Envelope
from ledger.state import State
from ledger.transcript import transcript

EVENTS_PER_SNAPSHOT = 500
# Larger snapshots are taken less often, which keeps their cost per event flat.
_BYTES_PER_EVENT = 16


class Snapshot(Record, frozen=True):
    state: State
    # The state's messages and thinking are those recorded from this seq on.
    messages_from: int


def is_due(state: State) -> bool:
    since = state.seq - (state.snapshot_seq or 0)
    return since >= EVENTS_PER_SNAPSHOT and since >= (state.snapshot_size or 0) // _BYTES_PER_EVENT


def dump(state: State) -> bytes:
    messages = state.runtime.messages
    bare = replace(
        state,
        runtime=replace(state.runtime, messages=[]),
        context=replace(state.context, thinking={}),
    )
    return to_canonical_bytes(Snapshot(bare, (messages and messages[0].seq) or state.seq + 1))


def parse(body: bytes) -> Snapshot | None:
    """None when the snapshot predates a field that accumulates."""
    try:
        return restore(body, Snapshot)
    except msgspec.ValidationError:
        return None


def complete(snapshot: Snapshot, log: Sequence[Envelope]) -> State:
    """The whole state, given the events from `messages_from` up to the snapshot."""
    state = snapshot.state
    state.runtime.messages = transcript(log)
    live = {message.seq for message in state.runtime.messages}
    for event in log:
        reply = event.payload
        if isinstance(reply, events.LLMRequestFinished) and reply.thinking and event.seq in live:
            state.context.thinking[str(event.seq)] = reply.thinking
    return state
