"""Finding tasks that have something to do, and leasing them."""

import functools
import json
from typing import Literal

from dispatch import clock
from dispatch.models import SUSPECT
from dispatch.queue import wakes
from dispatch.queue.leases import Lease, expiry_sql
from ledger import db, sqlite
from ledger.canonical import from_micros
from ledger.envelope import Head
from ledger.fields import new_id
from ledger.sql import StreamRow

Among = Literal["trusted", "suspects", "all"]

_AMONG = {
    "trusted": f"AND t.crashes < {SUSPECT}",
    "suspects": f"AND t.crashes >= {SUSPECT}",
    "all": "",
}
# For a claim that is a transaction by itself. It need not wait for the disk: nothing acts under a
# lease before an append has committed, which flushes the claim too or is refused by the fence.
# And a plan that was made while the tables were small must not go on scanning them.
_OFF = "synchronous_commit enable_seqscan enable_bitmapscan enable_hashjoin enable_mergejoin jit"
_TUNING = "SELECT " + ", ".join(f"set_config('{name}', 'off', true)" for name in _OFF.split())
_GRANT = "UPDATE noeta_stream SET lease_id = ?, lease_holder = ?, lease_expires_at = {expiry}"
_START = (
    "UPDATE noeta_task SET due = NULL, "
    "status = CASE WHEN status = 'pending' THEN 'running' ELSE status END"
)
_GRANTED = (
    "CAST(t.id AS text), s.lease_expires_at, s.head_seq, s.head_hash, s.snapshot_seq, "
    "t.status, t.crashes, t.updated_at, t.waits, ({wakes})"
)


def claim(
    holder: str, limit: int, among: Among = "trusted", root: str | None = None
) -> list[Lease]:
    """Lease up to `limit` tasks that are due or have a fresh wake, of one tree if `root` is set."""
    connection, lease_id = db.current(), new_id()
    chosen, tree = _chosen(limit, among, bool(root)), [root] if root else []
    params = [*tree, clock.micros(), *tree]
    grant = _GRANT.format(expiry=expiry_sql(connection))
    if db.is_postgres(connection):
        statement = (_postgres_claim(chosen, grant), [*params, lease_id, holder])
        if connection.get_autocommit():
            _, rows = db.query_together(connection, [(_TUNING, ()), statement])
        else:
            rows = db.query(connection, *statement)
    else:
        choose = f"WITH {chosen} SELECT * FROM chosen"
        rows = _claim_on_sqlite(choose, params, grant, (lease_id, holder))
    return [_lease(lease_id, row) for row in rows]


def clear_suspects() -> None:
    """The task that was killing workers has been found, so the others may run together again."""
    sql = (
        f"UPDATE noeta_task SET crashes = {SUSPECT - 1} "
        f"WHERE due IS NOT NULL AND crashes = {SUSPECT}"
    )
    db.query(db.current(), sql)


def _lease(lease_id: str, row: db.Row) -> Lease:
    task_id, expires, seq, digest, snapshot, status, crashes, indexed, waits, woken, due = row
    deliveries = wakes.parse(woken)
    return Lease(
        lease_id,
        task_id,
        from_micros(expires),
        StreamRow(Head(seq, digest), snapshot),
        status,
        crashes,
        indexed,
        deliveries,
        wakes.first_match(deliveries, json.loads(waits)) if deliveries else None,
        due,
    )


@functools.cache
def _chosen(limit: int, among: Among, in_tree: bool) -> str:
    """Takes `[root,] now [, root]`. Woken tasks come first, since someone is waiting for them.

    The limit is not a parameter, or PostgreSQL would plan the statement anew each time.
    """
    lock = "FOR NO KEY UPDATE OF {} SKIP LOCKED" if db.is_postgres(db.dialect()) else ""
    # Not a join, which a planner may drive from the streams: nearly all of them are unleased.
    free = f"""{_AMONG[among]} {"AND t.root_id = ?" if in_tree else ""} AND (
        SELECT TRUE FROM noeta_stream s
        WHERE s.id = t.id AND s.lease_id IS NULL AND s.imported_at IS NULL {lock.format("s")}
    )"""
    return f"""
        woken AS (
            SELECT t.id, t.due FROM noeta_wake w JOIN noeta_task t ON t.id = w.task_id
            WHERE NOT w.held {free} ORDER BY w.id LIMIT {limit} {lock.format("t")}
        ), ready AS (
            SELECT t.id, t.due FROM noeta_task t
            WHERE t.due <= ? {free} ORDER BY t.due LIMIT {limit} {lock.format("t")}
        ), chosen AS (
            SELECT id, due FROM (
                SELECT DISTINCT 0 AS rank, id, due FROM woken
                UNION ALL SELECT 1, id, due FROM ready WHERE id NOT IN (SELECT id FROM woken)
            ) AS both_kinds ORDER BY rank, due LIMIT {limit}
        )"""


@functools.cache
def _postgres_claim(chosen: str, grant: str) -> str:
    among = "WHERE id = ANY (ARRAY (SELECT id FROM chosen))"
    return f"""
        WITH {chosen},
        s AS ({grant} {among} RETURNING id, lease_expires_at, head_seq, head_hash, snapshot_seq),
        t AS ({_START} {among} RETURNING id, status, crashes, updated_at, waits)
        SELECT {_GRANTED.format(wakes=wakes.all_of("t.id"))}, chosen.due
        FROM chosen JOIN s USING (id) JOIN t USING (id)"""


def _claim_on_sqlite(
    choose: str, params: list[object], grant: str, lease: tuple[str, str]
) -> list[db.Row]:
    connection = db.current()
    # An idle worker leaves the write lock alone.
    if not db.query(connection, choose, params):
        return []
    with sqlite.writers_turn(connection), db.atomic():
        due: dict[str, int | None] = dict(db.query(connection, choose, params))
        ids, among = db.json_list(due), f"WHERE id IN {db.json_list_sql(connection, 'uuid')}"
        db.query(connection, f"{grant} {among}", (*lease, ids))
        db.query(connection, f"{_START} {among}", (ids,))
        granted = _GRANTED.format(wakes=wakes.all_of("t.id"))
        sql = f"SELECT {granted} FROM noeta_task t JOIN noeta_stream s USING (id) {among}"
        return [(*row, due[row[0]]) for row in db.query(connection, sql, (ids,))]
