"""Appending to streams, reading them and folding them."""

from collections.abc import Sequence
from contextlib import nullcontext
from operator import itemgetter

import msgspec

from ledger import content, db, observers, snapshot, sql
from ledger.canonical import restore
from ledger.envelope import (
    EVENT_PAYLOAD_MAX_BYTES,
    GENESIS,
    Envelope,
    Head,
    chain_hash,
    decode_payload,
    spilled_ref,
)
from ledger.errors import DamagedLog, LeaseLost, NoSuchStream, PayloadTooLarge
from ledger.events import ContextPlanComposed, Payload, TaskSnapshot
from ledger.fold import apply
from ledger.journal import Batch, Journal
from ledger.messages import Message
from ledger.request import Plan, Request, rebuild_request
from ledger.sql import Append, Probe, StreamRow, Write
from ledger.state import State
from ledger.transcript import MESSAGE_TYPES, Said, transcript

LAST_SEQ = 2**31 - 1
_PAGE = 5000
_NO_PROBE = Probe()
_SEQ_TYPE_PAYLOAD = itemgetter(0, 1, 8)


def create(batch: Batch, writes: Sequence[Write] = ()) -> None:
    """Write a new stream's first events: the one append that needs no lease."""
    _check(batch)
    write(sql.plan_append(sql.new_stream(batch), batch, writes, _NO_PROBE))


def append(batch: Batch, lease_id: str) -> None:
    """Write the batch if the lease is live.

    The caller tells the observers, once it has committed and let go of its locks.
    """
    write(prepare(batch, lease_id))


def prepare(
    batch: Batch,
    lease_id: str,
    writes: Sequence[Write] = (),
    probe: Probe = _NO_PROBE,
    release: bool = False,
) -> Append:
    """An append that also makes `writes`, reads `probe`, and may give up the lease."""
    _check(batch)
    return sql.plan_append(sql.leased_stream(batch, lease_id, release), batch, writes, probe)


def write(request: Append) -> db.Row:
    """Return a row with the probe's value. Raises LeaseLost."""
    with nullcontext() if request.is_whole else db.atomic():
        row = sql.append(db.current(), request)
    if row is None:
        raise LeaseLost(f"The lease on task {request.batch.task_id} is not live.")
    return row


def _check(batch: Batch) -> None:
    observers.refuse_writes()
    for event in batch.events:
        if (size := len(event.stored.encode())) > EVENT_PAYLOAD_MAX_BYTES:
            raise PayloadTooLarge(f"{size} bytes is over the cap of {EVENT_PAYLOAD_MAX_BYTES}.")


def has_committed(batch: Batch) -> bool:
    """Settles a COMMIT whose answer was lost."""
    rows = sql.events(db.current(), batch.task_id, batch.head.seq, batch.head.seq)
    return bool(batch.events and rows and rows[0][9] == batch.head.hash)


def read(
    task_id: str, after: int = 0, until: int = LAST_SEQ, types: Sequence[str] = ()
) -> list[Envelope]:
    """Envelopes in order, for display. It is `load` that checks the chain."""
    first, last = min(max(after, 0) + 1, LAST_SEQ), min(until, LAST_SEQ)
    return decode(task_id, sql.events(db.current(), task_id, first, last, types))


def messages(task_id: str, after: int = 0) -> list[Message]:
    """The conversation, for display, with what was compacted and without what was rewound."""
    rows = sql.payloads(db.current(), task_id, after, MESSAGE_TYPES)
    return transcript(map(Said, [row[0] for row in rows], _payloads(task_id, rows)))


def decode(task_id: str, rows: Sequence[db.Row]) -> list[Envelope]:
    payloads = _payloads(task_id, list(map(_SEQ_TYPE_PAYLOAD, rows)))
    return [Envelope(task_id, *row, each) for row, each in zip(rows, payloads, strict=True)]  # type: ignore[call-arg]


def _payloads(task_id: str, rows: Sequence[db.Row]) -> list[Payload]:
    seq = None
    try:
        spilled = {ref.hash for _, _, stored in rows if (ref := spilled_ref(stored))}
        blobs = content.get_all(task_id, spilled)
        payloads = []
        for seq, kind, stored in rows:  # noqa: B007 (the error names it)
            payloads.append(decode_payload(kind, stored, blobs))
    except (msgspec.DecodeError, TypeError) as error:
        raise DamagedLog(task_id, seq, f"the payload cannot be decoded ({error})") from error
    return payloads


def load(task_id: str, at: int | None = None, stream: StreamRow | None = None) -> Journal:
    """Fold a stream from its best snapshot, to its head or to the seq `at`.

    Every event used is checked against the chain. Raises DamagedLog.
    """
    connection = db.current()
    stream = stream or sql.stream(connection, task_id)
    if stream is None:
        raise NoSuchStream(task_id)
    last = stream.head.seq if at is None else min(at, stream.head.seq)
    snapshot_seq = stream.snapshot_seq
    if snapshot_seq and snapshot_seq > last:
        snapshot_seq = sql.last_snapshot(connection, task_id, last)
    journal = (snapshot_seq and _restore(task_id, snapshot_seq)) or Journal(task_id, task_id)
    if last == stream.head.seq:
        catch_up(journal, stream.head)
    else:
        _advance(journal, last)
    return journal


def catch_up(journal: Journal, head: Head) -> None:
    """Fold in what others have appended since the journal was last used."""
    _advance(journal, head.seq)
    if journal.head != head:
        raise DamagedLog(journal.task_id, head.seq, "the stream disagrees with its head")


def request_at(task_id: str, seq: int) -> tuple[Request, bool]:
    """The request behind a ContextPlanComposed event, and whether it matches its digest."""
    composed = next((event.payload for event in read(task_id, seq - 1, seq)), None)
    if not isinstance(composed, ContextPlanComposed):
        raise LookupError(f"Event {seq} of task {task_id} is not a ContextPlanComposed.")
    state = load(task_id, seq).state
    assert state.context.plan_ref
    plan = restore(content.get(task_id, state.context.plan_ref), Plan)
    request, digest = rebuild_request(plan, state, composed.summarise_before)
    return request, digest == composed.digest


def _advance(journal: Journal, last: int) -> None:
    while journal.head.seq < last:
        for event in _read_checked(
            journal.task_id, journal.head, min(journal.head.seq + _PAGE, last)
        ):
            _apply_stored(journal.state, event)
        journal.trace_id = event.trace_id
        journal.head = journal.committed = Head(event.seq, event.hash)


def _apply_stored(state: State, event: Envelope) -> None:
    try:
        apply(state, event)
    except LookupError as error:
        raise DamagedLog(event.task_id, event.seq, "the event does not fit its stream") from error


def _read_checked(task_id: str, after: Head, last: int) -> list[Envelope]:
    rows = sql.events(db.current(), task_id, after.seq + 1, last)
    seq, digest = after
    for row in rows:
        seq += 1
        if row[0] != seq:
            raise DamagedLog(task_id, seq, "the event is missing")
        try:
            digest = chain_hash(digest, task_id, row)
        except (TypeError, AttributeError):
            # SQLite lets any column hold any type.
            raise DamagedLog(task_id, seq, "a column holds a value of the wrong type") from None
        if digest != row[9]:
            raise DamagedLog(task_id, seq, "the event does not match its hash")
    if seq != last:
        raise DamagedLog(task_id, seq + 1, "the event is missing")
    return decode(task_id, rows)


def _head_at(task_id: str, seq: int) -> Head:
    if seq == 0:
        return GENESIS
    for row in sql.events(db.current(), task_id, seq, seq):
        return Head(seq, row[9])
    raise DamagedLog(task_id, seq, "the event is missing")


def _restore(task_id: str, seq: int) -> Journal | None:
    """The journal just before the snapshot at `seq`, or None if a full replay must serve."""
    before = _head_at(task_id, seq - 1)
    (event,) = _read_checked(task_id, before, seq)
    if not isinstance(event.payload, TaskSnapshot):
        return None
    stored = snapshot.parse(content.get(task_id, event.payload.state_ref))
    if stored is None:
        return None
    window = _read_checked(task_id, _head_at(task_id, stored.messages_from - 1), before.seq)
    return Journal(task_id, event.trace_id, before, snapshot.complete(stored, window))
