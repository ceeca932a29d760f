"""The dispatcher: granting, renewing and reclaiming the right to append to a stream."""

import functools
import json
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from dispatch import clock, conf
from dispatch.queue import wakes
from ledger import db, sqlite
from ledger.canonical import from_micros
from ledger.envelope import Head
from ledger.fields import new_id
from ledger.sql import StreamRow, run_writes

# From this many crashes at one point, a task runs apart from other such suspects.
SUSPECT = 2
_UNLEASED = "lease_id = NULL, lease_holder = NULL, lease_expires_at = NULL"


@dataclass(frozen=True, slots=True)
class Lease:
    lease_id: str
    task_id: str
    expires_at: datetime
    stream: StreamRow
    crashes: int
    indexed_at: int
    deliveries: list[wakes.Delivery]
    # The oldest wake that matches what the task waits for. It stays until a release consumes it.
    wake_event: wakes.Delivery | None
    due: int | None

    @property
    def has_work(self) -> bool:
        """False when the task was claimed only for wakes that it cannot take yet."""
        return bool(self.wake_event) or (self.due is not None and self.due <= clock.micros())


def _expiry(connection: db.Database) -> str:
    return f"{db.now_sql(connection)} + {int(conf.settings().lease_seconds * 1e6)}"


@functools.cache
def _candidates(postgres: bool, suspects: bool, in_tree: bool) -> str:
    """Takes `[root,] limit, [root,] now, limit`. Woken tasks come first: someone is waiting."""
    free = (
        "JOIN noeta_stream s ON s.id = t.id WHERE s.lease_id IS NULL AND s.imported_at IS NULL "
        f"AND t.crashes {'>=' if suspects else '<'} {SUSPECT}"
        + (" AND t.root_id = ?" if in_tree else "")
    )
    lock = "FOR NO KEY UPDATE OF t, s SKIP LOCKED" if postgres else ""
    return f"""
        woken AS (
            SELECT t.id, t.due FROM noeta_wake w JOIN noeta_task t ON t.id = w.task_id {free}
            AND NOT w.held ORDER BY w.id LIMIT ? {lock}
        ), ready AS (
            SELECT t.id, t.due FROM noeta_task t {free} AND t.due <= ? ORDER BY t.due LIMIT ? {lock}
        ), chosen AS (
            SELECT id, due FROM (
                SELECT DISTINCT 0 AS rank, id, due FROM woken
                UNION ALL SELECT 1, id, due FROM ready WHERE id NOT IN (SELECT id FROM woken)
            ) AS both_kinds ORDER BY rank, due LIMIT ?
        )"""


_GRANT = "UPDATE noeta_stream SET lease_id = ?, lease_holder = ?, lease_expires_at = {expiry}"
_START = (
    "UPDATE noeta_task SET due = NULL, "
    "status = CASE WHEN status = 'pending' THEN 'running' ELSE status END"
)
_GRANTED = """
    CAST(t.id AS text), s.lease_expires_at, s.head_seq, s.head_hash, s.snapshot_seq, t.crashes,
    t.updated_at, t.waits, EXISTS (SELECT 1 FROM noeta_wake WHERE task_id = t.id)"""


def claim(holder: str, limit: int, suspects: bool = False, root: str | None = None) -> list[Lease]:
    """Lease up to `limit` tasks that are due or have a fresh wake, of one tree if `root` is set."""
    connection, lease_id, now = db.current(), new_id(), clock.micros()
    postgres, tree = db.is_postgres(connection), [root] if root else []
    chosen = _candidates(postgres, suspects, bool(root))
    params = [*tree, limit, *tree, now, limit, limit]
    grant = _GRANT.format(expiry=_expiry(connection))
    if postgres:
        sql = f"""
            WITH {chosen}, s AS (
                {grant} WHERE id = ANY (ARRAY (SELECT id FROM chosen)) RETURNING *
            ), t AS (
                {_START} WHERE id = ANY (ARRAY (SELECT id FROM chosen))
                RETURNING id, crashes, updated_at, waits
            )
            SELECT {_GRANTED}, chosen.due FROM chosen JOIN s USING (id) JOIN t USING (id)"""
        rows = db.query(connection, sql, [*params, lease_id, holder])
    else:
        rows = _claim_on_sqlite(
            f"WITH {chosen} SELECT * FROM chosen", params, grant, lease_id, holder
        )
    leases = []
    for task_id, expires, seq, digest, snapshot, crashes, indexed, waits, woken, due in rows:
        deliveries = wakes.load(task_id) if woken else []
        leases.append(
            Lease(
                lease_id,
                task_id,
                from_micros(expires),
                StreamRow(Head(seq, digest), snapshot),
                crashes,
                indexed,
                deliveries,
                wakes.first_match(deliveries, json.loads(waits)) if deliveries else None,
                due,
            )
        )
    return leases


def _claim_on_sqlite(
    choose: str, params: list[object], grant: str, lease_id: str, holder: str
) -> list[db.Row]:
    connection = db.current()
    # An idle worker leaves the write lock alone.
    if not db.query(connection, choose, params):
        return []
    with sqlite.writers_turn(connection), db.atomic():
        due = dict(db.query(connection, choose, params))
        ids, among = db.json_list(due), f"id IN {db.json_list_sql(connection, 'uuid')}"
        db.query(connection, f"{grant} WHERE {among}", (lease_id, holder, ids))
        db.query(connection, f"{_START} WHERE {among}", (ids,))
        sql = f"SELECT {_GRANTED} FROM noeta_task t JOIN noeta_stream s USING (id) WHERE {among}"
        return [(*row, due[row[0]]) for row in db.query(connection, sql, (ids,))]


def is_lease_valid(lease: Lease) -> bool:
    """The test that each append makes for itself, in its own statement."""
    connection = db.current()
    sql = (
        "SELECT 1 FROM noeta_stream WHERE id = ? AND lease_id = ? "
        f"AND lease_expires_at > {db.now_sql(connection)}"
    )
    return bool(db.query(connection, sql, (lease.task_id, lease.lease_id)))


def renew(lease: Lease) -> bool:
    """Extend a lease, even an expired one, unless it has been reclaimed."""
    connection = db.current()
    sql = (
        f"UPDATE noeta_stream SET lease_expires_at = {_expiry(connection)} "
        "WHERE id = ? AND lease_id = ? RETURNING 1"
    )
    return bool(db.query(connection, sql, (lease.task_id, lease.lease_id)))


def heartbeat(holder: str, task_ids: Collection[str]) -> None:
    """Renew those of a worker's leases that have used a third of their time."""
    connection, seconds = db.current(), conf.settings().lease_seconds
    sql = (
        f"UPDATE noeta_stream SET lease_expires_at = {_expiry(connection)} "
        f"WHERE id IN {db.json_list_sql(connection, 'uuid')} AND lease_holder = ? "
        f"AND lease_expires_at < {db.now_sql(connection)} + {int(seconds * 1e6 * 2 / 3)}"
    )
    db.query(connection, sql, (db.json_list(task_ids), holder))


def requeue_stale() -> int:
    """Make the tasks whose leases have expired claimable, with a crash counted against each."""
    connection = db.current()
    # As a subquery the clock is read once, which lets PostgreSQL use the index.
    expired = f"lease_expires_at < (SELECT {db.now_sql(connection)})"
    if not db.query(connection, f"SELECT 1 FROM noeta_stream WHERE {expired} LIMIT 1"):
        return 0
    return _requeue(expired, (), crashes=1)


def hand_back(holder: str, crashed: bool = False) -> int:
    """Make claimable whatever a worker still holds."""
    held = "lease_expires_at IS NOT NULL AND lease_holder = ?"
    return _requeue(held, (holder,), crashes=int(crashed))


def _requeue(where: str, params: tuple[str, ...], crashes: int) -> int:
    connection = db.current()
    lock = "FOR NO KEY UPDATE SKIP LOCKED" if db.is_postgres(connection) and crashes else ""
    free = (
        f"UPDATE noeta_stream SET {_UNLEASED} "
        f"WHERE id IN (SELECT id FROM noeta_stream WHERE {where} {lock}) AND {where} "
        "RETURNING CAST(id AS text)"
    )
    ready = (
        "UPDATE noeta_task SET due = ?, crashes = crashes + ? "
        f"WHERE id IN {db.json_list_sql(connection, 'uuid')}"
    )
    with db.bounded_atomic(conf.settings().lease_seconds):
        ids = [task_id for (task_id,) in db.query(connection, free, params * 2)]
        db.query(connection, ready, (clock.micros(), crashes, db.json_list(ids)))
    return len(ids)


def pardon(lease: Lease) -> None:
    """A worker that outlives its lease was cut off or frozen. The task did not kill it."""
    sql = "UPDATE noeta_task SET crashes = crashes - 1 WHERE id = ? AND crashes > ?"
    db.query(db.current(), sql, (lease.task_id, lease.crashes))


def set_aside(lease: Lease, due: int | None, problem: str | None = None) -> None:
    """Release a task without reading its log. The wakes seen so far no longer make it claimable."""
    connection = db.current()
    free = f"UPDATE noeta_stream SET {_UNLEASED} WHERE id = ? AND lease_id = ? RETURNING 1"
    rest = "UPDATE noeta_task SET due = ?, problem = coalesce(?, problem) WHERE id = ?"
    with sqlite.writers_turn(connection), db.bounded_atomic(conf.settings().lease_seconds):
        if db.query(connection, free, (lease.task_id, lease.lease_id)):
            db.query(connection, rest, (due, problem, lease.task_id))
            seen = [delivery.id for delivery in lease.deliveries if not delivery.held]
            run_writes(connection, wakes.settle(lease.task_id, (), seen))
