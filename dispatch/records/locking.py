"""Transactions that share the database with running workers."""

import time
from collections.abc import Callable, Collection
from typing import TypeVar

from django.db import OperationalError
from psycopg.errors import DeadlockDetected, LockNotAvailable

from dispatch import conf
from dispatch.errors import Conflict
from ledger import db, sqlite
from ledger.models import Stream

T = TypeVar("T")

PATIENCE_SECONDS = 60
_LOCK_TIMEOUT = "100ms"
_PAUSE_SECONDS = 0.4


def give_way(work: Callable[[], T]) -> T:
    """Run `work` in a transaction that starts again rather than wait long for a lock.

    While it waited for a project's slow transaction, workers would be waiting for it.
    """
    connection, give_up = db.current(), time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            with sqlite.writers_turn(connection), db.bounded_atomic(conf.settings().lease_seconds):
                if db.is_postgres(connection):
                    sql = "SELECT set_config('lock_timeout', ?, true)"
                    db.query(connection, sql, (_LOCK_TIMEOUT,))
                result = work()
        except OperationalError as error:
            if not isinstance(error.__cause__, LockNotAvailable | DeadlockDetected):
                raise
            if time.monotonic() > give_up:
                message = "Another transaction keeps a lock that is needed. Try again later."
                raise Conflict(message, "busy") from error
            time.sleep(_PAUSE_SECONDS)
        else:
            sqlite.checkpoint(connection)
            return result


def lock_streams(task_ids: Collection[str]) -> list[Stream]:
    """Until the transaction ends, nobody can claim these tasks or append to them."""
    streams = Stream.objects.using(db.alias()).filter(pk__in=task_ids).order_by("pk")
    return list(streams.select_for_update(no_key=True))
