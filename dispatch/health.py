"""Whether tasks can run."""

import msgspec
from django.db import InterfaceError, OperationalError

from dispatch import clock
from dispatch.models import Worker
from ledger import db

# A task is ready when it is due, or when it has a fresh wake and no lease.
_READY_SINCE = """
    SELECT min(since) FROM (
        SELECT min(due) AS since FROM noeta_task WHERE due <= ?
        UNION ALL
        SELECT min(w.created_at) FROM noeta_wake w JOIN noeta_stream s ON s.id = w.task_id
        WHERE NOT w.held AND s.lease_id IS NULL
    ) AS ready"""


class Health(msgspec.Struct, frozen=True):
    """`oldest_ready_seconds` is how long a task has waited for a worker, or null if none waits."""

    ok: bool
    database: bool
    workers: int
    oldest_ready_seconds: float | None


NO_DATABASE = Health(ok=False, database=False, workers=0, oldest_ready_seconds=None)


def check() -> Health:
    now = clock.micros()
    try:
        workers = Worker.objects.live().count()
        ((since,),) = db.query(db.current(), _READY_SINCE, (now,))
    except (OperationalError, InterfaceError):
        return NO_DATABASE
    age = None if since is None else round(max(now - since, 0) / 1e6, 3)
    return Health(ok=workers > 0, database=True, workers=workers, oldest_ready_seconds=age)
