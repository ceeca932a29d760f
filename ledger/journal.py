"""A writer's end of one stream: the folded state, and the events that have yet to commit."""

import msgspec

from ledger import snapshot
from ledger.canonical import to_canonical_bytes
from ledger.envelope import (
    EVENT_PAYLOAD_MAX_BYTES,
    GENESIS,
    ORIGINS,
    Envelope,
    Head,
    Origin,
    chain_hash,
)
from ledger.events import Payload, Spilled, TaskSnapshot
from ledger.fold import apply
from ledger.messages import ContentRef
from ledger.state import State, genesis

JSON = "application/json"


class Batch(msgspec.Struct, frozen=True):
    """Events and blobs that commit together, on top of the head `after`."""

    task_id: str
    after: Head
    head: Head
    snapshot_seq: int | None
    events: list[Envelope]
    blobs: dict[ContentRef, bytes]


class Journal:
    def __init__(
        self, task_id: str, trace_id: str, head: Head = GENESIS, state: State | None = None
    ) -> None:
        self.task_id = task_id
        self.trace_id = trace_id
        self.state = state or genesis()
        self.head = self.committed = head
        self.events: list[Envelope] = []
        self.blobs: dict[ContentRef, bytes] = {}

    def record(
        self,
        payload: Payload,
        at: int,
        actor: str = "engine",
        origin: Origin = "engine",
        cause: int | None = None,
        tool: str | None = None,
    ) -> int:
        """Give the event the next seq, fold it into the state and return the seq."""
        if origin not in ORIGINS:
            raise ValueError(f"{origin!r} is not one of the origins {sorted(ORIGINS)}.")
        body = to_canonical_bytes(payload)
        if len(body) > EVENT_PAYLOAD_MAX_BYTES:
            body = to_canonical_bytes(Spilled(self.store(body, JSON)))
        seq, kind = self.head.seq + 1, type(payload).__name__
        columns = (seq, kind, actor, origin, self.trace_id, cause, tool, at, body.decode())
        digest = chain_hash(self.head.hash, self.task_id, columns)
        event = Envelope(self.task_id, *columns, digest, payload)
        apply(self.state, event)
        self.events.append(event)
        self.head = Head(seq, digest)
        return seq

    def store(self, data: bytes, media_type: str) -> ContentRef:
        """Put a blob in the ContentStore with the next commit."""
        ref = ContentRef.of(data, media_type)
        self.blobs[ref] = data
        return ref

    def snapshot(self, at: int) -> None:
        self.record(TaskSnapshot(self.store(snapshot.dump(self.state), JSON)), at)

    def batch(self) -> Batch:
        return Batch(
            self.task_id,
            self.committed,
            self.head,
            self.state.snapshot_seq,
            self.events,
            self.blobs,
        )

    def mark_committed(self) -> None:
        self.committed, self.events, self.blobs = self.head, [], {}
