"""Leases: renewing, reclaiming and giving up the right to append to a stream."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from dispatch import clock, conf
from dispatch.queue import wakes
from ledger import db, sqlite
from ledger.sql import StreamRow, run_writes

_UNLEASED = "lease_id = NULL, lease_holder = NULL, lease_expires_at = NULL"
_LABEL = "noeta task "
_END_LABELLED = (
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
    "WHERE usename = current_user AND pid <> pg_backend_pid() AND application_name IN"
)


@dataclass(frozen=True, slots=True)
class Lease:
    lease_id: str
    task_id: str
    expires_at: datetime
    stream: StreamRow
    status: str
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


def expiry_sql(connection: db.Database) -> str:
    return f"{db.now_sql(connection)} + {int(conf.settings().lease_seconds * 1e6)}"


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
        f"UPDATE noeta_stream SET lease_expires_at = {expiry_sql(connection)} "
        "WHERE id = ? AND lease_id = ? RETURNING 1"
    )
    return bool(db.query(connection, sql, (lease.task_id, lease.lease_id)))


def heartbeat(holder: str, task_ids: Collection[str]) -> None:
    """Renew those of a worker's leases that have used a third of their time."""
    connection, seconds = db.current(), conf.settings().lease_seconds
    # In the order of their ids, as a group commit locks them.
    lock = "ORDER BY id FOR NO KEY UPDATE" if db.is_postgres(connection) else ""
    sql = f"""
        UPDATE noeta_stream SET lease_expires_at = {expiry_sql(connection)} WHERE id IN (
            SELECT id FROM noeta_stream
            WHERE id IN {db.json_list_sql(connection, "uuid")} AND lease_holder = ?
            AND lease_expires_at < (SELECT {db.now_sql(connection)} + {int(seconds * 1e6 * 2 / 3)})
            {lock}
        )"""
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
        if db.is_postgres(connection):
            labels = db.json_list(_LABEL + task_id for task_id in ids)
            db.query(
                connection, f"{_END_LABELLED} {db.json_list_sql(connection, 'text')}", [labels]
            )
    return len(ids)


def label_transaction(lease: Lease) -> None:
    """Lets whoever reclaims the task end this transaction, and so free the rows that it locks."""
    if db.is_postgres(connection := db.current()):
        sql = "SELECT set_config('application_name', ?, true)"
        db.query(connection, sql, (_LABEL + lease.task_id,))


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
