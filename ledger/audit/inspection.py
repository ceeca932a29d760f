"""The checks on one stream, wherever its rows come from: a database or an export file."""

import hashlib
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from ledger import events, snapshot
from ledger.audit.compare import differences
from ledger.canonical import restore
from ledger.envelope import GENESIS, Envelope, Head, chain_hash, decode_payload, spilled_ref
from ledger.fold import apply
from ledger.messages import ContentRef
from ledger.state import genesis

# The envelope's COLUMNS, then the hash.
Row = Sequence[Any]
# Gives the recorded size and the data of a blob that the task links.
Fetch = Callable[[str], tuple[int, bytes] | None]

MAX_FAULTS = 100


class Fault(NamedTuple):
    task_id: str
    # None when no one event is at fault.
    seq: int | None
    cause: str

    def __str__(self) -> str:
        place = "" if self.seq is None else f", seq {self.seq}"
        return f"Task {self.task_id}{place}: {self.cause}."


def refs_of(payload: events.Payload) -> list[ContentRef]:
    """The blobs that a payload brings into its stream. A rewind only repeats earlier ones."""
    if type(payload) is events.ContextPlanComposed:
        return [payload.plan_ref] if payload.plan_ref else []
    if type(payload) is events.MessagesAppended:
        return [
            file.ref
            for message in payload.messages
            if message.files or message.whole
            for file in (*(message.files or ()), message.whole)
            if file
        ]
    if type(payload) is events.FileWritten:
        return [payload.file.ref]
    return []


class Inspection:
    """Takes a stream's rows in order, and keeps only the folded state and the faults."""

    def __init__(self, task_id: str, head: Head, fetch: Fetch, sound: Container[str] = ()) -> None:
        """`sound` names blobs that the task links and that need not be hashed again."""
        self.task_id = task_id
        self.head = head
        # It stops short of the head if an event is damaged.
        self.state = genesis()
        self.blobs: set[str] = set()
        self._fetch = fetch
        self._sound = sound
        self._bad_blobs: set[str] = set()
        self._faults: list[Fault] = []
        self._mismatches: list[tuple[Row, bytes]] = []
        self._seq, self._hash = GENESIS

    def follow(self, rows: Iterable[Row]) -> Iterator[Envelope]:
        """Check the rows, and yield the events that are intact."""
        task_id = self.task_id
        for row in rows:
            seq, previous = row[0], self._hash
            in_step = seq == self._seq + 1
            if not in_step:
                self._report_gap(seq - 1)
            self._seq, self._hash = seq, row[9]
            if not in_step:
                continue
            if (digest := _hash_of(previous, task_id, row)) != row[9]:
                if len(self._mismatches) < MAX_FAULTS:
                    self._mismatches.append((row, digest))
            elif event := self._decode(row):
                if self.state.seq == seq - 1:
                    self._fold(event)
                yield event

    def finish(self, links: Iterable[str] = ()) -> list[Fault]:
        """Every fault, by seq. `links` may name blobs that no event has referred to."""
        last_is_intact = not (self._mismatches and self._mismatches[-1][0][0] == self._seq)
        if self._seq < max(self.head.seq, 1):
            self._report_gap(max(self.head.seq, 1))
        elif last_is_intact and (self._seq, self._hash) != self.head:
            self.report(self.head.seq, "the stream disagrees with its head")
        for digest in links:
            self._check_blob(digest, None)
        changed = [
            Fault(self.task_id, seq, "the event does not match its hash") for seq in self._changed()
        ]
        faults = sorted(
            self._faults + changed, key=lambda fault: (fault.seq is None, fault.seq or 0)
        )
        if len(faults) >= MAX_FAULTS:
            faults[MAX_FAULTS:] = [Fault(self.task_id, None, "further faults are not listed")]
        return faults

    def report(self, seq: int | None, cause: str) -> None:
        if len(self._faults) < MAX_FAULTS:
            self._faults.append(Fault(self.task_id, seq, cause))

    def _report_gap(self, last: int) -> None:
        first = self._seq + 1
        many = f"the events from here to seq {last} are missing"
        self.report(first, many if last > first else "the event is missing")

    def _changed(self) -> Iterator[int]:
        """Leaves out an intact event that fails only because the one before it was changed."""
        seqs = {row[0] for row, _ in self._mismatches}
        hashes = [digest for row, computed in self._mismatches for digest in (row[9], computed)]
        for row, _ in self._mismatches:
            chained = (_hash_of(digest, self.task_id, row) == row[9] for digest in hashes)
            if not (row[0] - 1 in seqs and any(chained)):
                yield row[0]

    def _decode(self, row: Row) -> Envelope | None:
        seq, bodies = row[0], {}
        try:
            if ref := spilled_ref(row[8]):
                if (body := self._read_blob(ref.hash, seq)) is None:
                    return None
                bodies[ref.hash] = body
            payload = decode_payload(row[1], row[8], bodies)
        except (ValueError, RecursionError) as error:
            self.report(seq, f"the payload cannot be decoded ({error})")
            return None
        for ref in refs_of(payload):
            self._check_blob(ref.hash, seq)
        if type(payload) is events.TaskSnapshot:
            self._check_snapshot(payload.state_ref, seq)
        return Envelope(self.task_id, *row, payload)  # type: ignore[call-arg]

    def _fold(self, event: Envelope) -> None:
        fits = (event.seq == 1) == (event.type == "TaskCreated")
        try:
            if fits:
                apply(self.state, event)
        except (LookupError, ArithmeticError):
            fits = False
        # What an event of a newer type did is unknown, so later ones cannot be judged.
        if not (fits or self.state.unknown_types):
            self.report(event.seq, "the event does not fit its stream")

    def _check_snapshot(self, ref: ContentRef, seq: int) -> None:
        body, state = self._read_blob(ref.hash, seq), self.state
        if body is None or state.seq != seq - 1 or state.unknown_types:
            return
        expected = snapshot.dump(state)
        if body != expected:
            recorded = _json_or_none(body)
            if path := next(differences(recorded, restore(expected, snapshot.Snapshot)), None):
                self.report(seq, f"the snapshot differs from a fold from genesis at {path}")

    def _check_blob(self, digest: str, seq: int | None) -> None:
        if digest not in self.blobs and digest not in self._sound:
            self._read_blob(digest, seq)

    def _read_blob(self, digest: str, seq: int | None) -> bytes | None:
        if digest in self._bad_blobs:
            return None
        size, data = self._fetch(digest) or (0, None)
        if data is None:
            self.report(seq, f"blob {digest} is missing")
        elif not isinstance(data, bytes) or hashlib.sha256(data).hexdigest() != digest:
            self.report(seq, f"blob {digest} does not match its hash")
        elif size != len(data):
            self.report(seq, f"blob {digest} does not have its recorded size")
        else:
            self.blobs.add(digest)
            return data
        self._bad_blobs.add(digest)
        return None


def _hash_of(previous: bytes, task_id: str, row: Row) -> bytes:
    try:
        return chain_hash(previous, task_id, row)
    except (TypeError, AttributeError):
        # SQLite lets any column hold any type.
        return b"no hash"


def _json_or_none(body: bytes) -> Any:
    try:
        return msgspec.json.decode(body)
    except (ValueError, RecursionError):
        return None
