"""The ledger's raw SQL: the fenced append, and the reads that a fold needs."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import astuple

from ledger.db import (
    Database,
    Row,
    dialect,
    execute_many,
    is_postgres,
    json_list,
    json_list_sql,
    now_sql,
    query,
    query_together,
)
from ledger.envelope import Head
from ledger.journal import Batch
from ledger.messages import ContentRef

# On PostgreSQL, up to this many writes travel in the append's own statement.
_WRITES_PER_STATEMENT = 10


class Write(NamedTuple):
    """A statement that commits with an append. Its WHERE clause includes `{fenced}`."""

    sql: str
    params: Sequence[Any]


class Probe(msgspec.Struct, frozen=True):
    """A scalar subquery whose value an append brings back, to save a round trip."""

    sql: str = "NULL"
    params: Sequence[Any] = ()


class Fence(msgspec.Struct, frozen=True):
    """The statement that moves a stream's head. An append goes ahead only if it finds its row."""

    sql: str
    params: Sequence[Any]


class Append(msgspec.Struct, frozen=True):
    fence: Fence
    batch: Batch
    # Those of the batch's blobs first.
    writes: Sequence[Write]
    probe: Probe
    # It is one statement. If not, it needs a transaction around it.
    is_whole: bool


def plan_append(fence: Fence, batch: Batch, writes: Sequence[Write], probe: Probe) -> Append:
    if batch.blobs:
        writes = [*blob_writes(batch.task_id, batch.blobs), *writes]
    is_whole = len(writes) <= _WRITES_PER_STATEMENT and is_postgres(dialect())
    return Append(fence, batch, writes, probe, is_whole)


def new_stream(batch: Batch) -> Fence:
    sql = "INSERT INTO noeta_stream (id, head_seq, head_hash, snapshot_seq) VALUES (?, ?, ?, ?)"
    return Fence(sql, (batch.task_id, *batch.head, batch.snapshot_seq))


def leased_stream(batch: Batch, lease_id: str, release: bool) -> Fence:
    params = (*batch.head, batch.snapshot_seq, batch.task_id, batch.after.hash, lease_id)
    return Fence(_move_head(release), params)


@functools.cache
def _move_head(release: bool) -> str:
    cleared = ", lease_id = NULL, lease_holder = NULL, lease_expires_at = NULL" if release else ""
    return (
        f"UPDATE noeta_stream SET head_seq = ?, head_hash = ?, snapshot_seq = ?{cleared} "
        f"WHERE id = ? AND head_hash = ? AND lease_id = ? "
        f"AND lease_expires_at > {now_sql(dialect())}"
    )


def blob_writes(task_id: str, blobs: dict[ContentRef, bytes]) -> list[Write]:
    # Sorted, so that two writers of the same blobs cannot deadlock.
    ordered = sorted(blobs.items(), key=lambda item: item[0].hash)
    skip = "WHERE {fenced} ON CONFLICT DO NOTHING"
    blob = f"INSERT INTO noeta_blob (hash, size, data) SELECT ?, ?, ? {skip}"
    link = f"INSERT INTO noeta_link (task_id, blob_id) SELECT ?, ? {skip}"
    return [Write(blob, (ref.hash, ref.size, data)) for ref, data in ordered] + [
        Write(link, (task_id, ref.hash)) for ref, _ in ordered
    ]


def run_writes(db: Database, writes: Iterable[Write]) -> None:
    """Run writes with no fence, in the caller's transaction."""
    for sql, group in itertools.groupby(writes, lambda write: write.sql):
        rows = [write.params for write in group]
        if len(rows) == 1:
            query(db, sql.format(fenced="TRUE"), rows[0])
        else:
            execute_many(db, sql.format(fenced="TRUE"), rows)


def append(db: Database, request: Append) -> Row | None:
    """Return a row with the probe's value, or None if the fence refused and nothing was written."""
    if not is_postgres(db):
        return _append_on_sqlite(db, request)
    rows = query(db, *_postgres_statement(request, request.writes if request.is_whole else ()))
    if rows and not request.is_whole:
        run_writes(db, request.writes)
    return rows[0] if rows else None


def append_all(db: Database, requests: Sequence[Append]) -> list[Row | None]:
    """On PostgreSQL each must be whole, and they commit together.

    Give them in the order of their streams' ids, in which the heartbeat locks them too.
    """
    if len(requests) == 1 or not is_postgres(db):
        return [append(db, request) for request in requests]
    statements = [_postgres_statement(request, request.writes) for request in requests]
    return [rows[0] if rows else None for rows in query_together(db, statements)]


def _postgres_statement(request: Append, writes: Sequence[Write]) -> tuple[str, list[Any]]:
    fence, probe = request.fence, request.probe
    events = msgspec.json.encode([astuple(event)[1:11] for event in request.batch.events])
    params, statements = [*fence.params, events.decode()], []
    for write in writes:
        statements.append(write.sql)
        params += write.params
    params += probe.params
    return _postgres_append(fence.sql, probe.sql, *statements), params


_EVENT_COLUMNS = (
    "task_id, seq, type, actor, origin, trace_id, causation_id, tool, at, payload, hash"
)


@functools.lru_cache(maxsize=256)
def _postgres_append(fence: str, probe: str, *writes: str) -> str:
    """The UPDATE locks the stream's row and tests the lease in the statement that inserts."""
    gated = "".join(
        f", w{n} AS ({sql.format(fenced='EXISTS (SELECT FROM head)')})"
        for n, sql in enumerate(writes)
    )
    return f"""
        WITH head AS ({fence} RETURNING id), events AS (
            INSERT INTO noeta_event ({_EVENT_COLUMNS})
            SELECT head.id, (e->>0)::int, e->>1, e->>2, e->>3, (e->>4)::uuid, (e->>5)::int,
                   e->>6, (e->>7)::bigint, e->>8, decode(e->>9, 'base64')
            FROM head, jsonb_array_elements(?::jsonb) e
        ){gated}
        SELECT ({probe}) FROM head"""


def _append_on_sqlite(db: Database, request: Append) -> Row | None:
    fence, batch, probe = request.fence, request.batch, request.probe
    if not query(db, f"{fence.sql} RETURNING 1", fence.params):
        return None
    execute_many(
        db,
        f"INSERT INTO noeta_event ({_EVENT_COLUMNS}) VALUES ({', '.join('?' * 11)})",
        [astuple(event)[:11] for event in batch.events],
    )
    run_writes(db, request.writes)
    return query(db, f"SELECT ({probe.sql})", probe.params)[0]


class StreamRow(NamedTuple):
    head: Head
    snapshot_seq: int | None


def stream(db: Database, task_id: str) -> StreamRow | None:
    sql = "SELECT head_seq, head_hash, snapshot_seq FROM noeta_stream WHERE id = ?"
    for seq, digest, snapshot_seq in query(db, sql, (task_id,)):
        return StreamRow(Head(seq, digest), snapshot_seq)
    return None


def events(
    db: Database, task_id: str, first: int, last: int, types: Sequence[str] = ()
) -> list[Row]:
    """Rows of the envelope's COLUMNS, then the hash."""
    only = f"AND type IN ({', '.join('?' * len(types))})" if types else ""
    sql = (
        "SELECT seq, type, actor, origin, CAST(trace_id AS text), causation_id, tool, at, payload, "
        f"hash FROM noeta_event WHERE task_id = ? AND seq BETWEEN ? AND ? {only} ORDER BY seq"
    )
    return query(db, sql, (task_id, first, last, *types))


def payloads(db: Database, task_id: str, after: int, types: Sequence[str]) -> list[Row]:
    """Rows of seq, type and payload."""
    sql = (
        "SELECT seq, type, payload FROM noeta_event WHERE task_id = ? AND seq > ? "
        f"AND type IN ({', '.join('?' * len(types))}) ORDER BY seq"
    )
    return query(db, sql, (task_id, after, *types))


def last_snapshot(db: Database, task_id: str, at: int) -> int | None:
    sql = (
        "SELECT seq FROM noeta_event WHERE task_id = ? AND seq <= ? AND type = 'TaskSnapshot' "
        "ORDER BY seq DESC LIMIT 1"
    )
    return next((seq for (seq,) in query(db, sql, (task_id, at))), None)


def linked_blobs(db: Database, task_id: str, hashes: Sequence[str]) -> list[Row]:
    sql = (
        "SELECT hash, data FROM noeta_link JOIN noeta_blob ON hash = blob_id "
        f"WHERE task_id = ? AND blob_id IN {json_list_sql(db, 'text')}"
    )
    return query(db, sql, (task_id, json_list(hashes)))
