"""Removing whole task trees. `dispatch.records.selection` chooses them."""

import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial

from django.db.models import Exists, OuterRef, QuerySet
from django.db.models.expressions import RawSQL

from dispatch import clock
from dispatch.client import Client, Conflict, NotFound
from dispatch.models import Ask, Key, Task, Usage, Wake
from dispatch.records.locking import give_way, lock_streams
from dispatch.records.selection import OPEN, pages
from dispatch.worker.inline import run_until_idle
from ledger import db
from ledger.audit import deletion
from ledger.models import Link, Stream, Tombstone

_POLL_SECONDS = 0.1


def purge(roots: Sequence[str], wait_seconds: float) -> list[str]:
    """Cancel what is open, and remove each tree once it has stopped. Returns those that did not."""
    unsettled = [root for page in pages(roots) for root in _cancel(page)]
    left, give_up = list(roots), time.monotonic() + wait_seconds
    while True:
        for root in unsettled:
            # There may be no worker to record the cancel and to run the agent's on_finish.
            run_until_idle(root)
        left = [root for page in pages(left) for root in give_way(partial(_remove, page))]
        unsettled = left
        if not left or time.monotonic() >= give_up:
            break
        time.sleep(_POLL_SECONDS)
    give_way(_sweep)
    return left


def _cancel(roots: Sequence[str]) -> set[str]:
    """Returns the trees that had open tasks."""
    tasks = {task.id: task for task in Task.objects.filter(OPEN, root__in=roots)}
    for task in tasks.values():
        if task.parent_id not in tasks:
            # It has just ended, or another purge has taken it.
            with suppress(Conflict, NotFound):
                Client.system().cancel(task.id)
    return {task.root_id for task in tasks.values()}


def _remove(roots: Sequence[str]) -> list[str]:
    """Returns the trees that were busy."""
    # Looking first keeps the locks off the tasks that are running.
    busy = _busy(roots)
    members = Task.objects.filter(root__in=set(roots) - busy).values_list("pk", "root")
    locked = {stream.id for stream in lock_streams([task_id for task_id, _ in members])}
    busy |= _busy(roots)
    # A child that was spawned between the look and the lock is not locked.
    newcomers = members.filter(Exists(_stream("pk"))).exclude(pk__in=locked)
    busy.update(root for _, root in newcomers)
    _delete([task_id for task_id, root in members if root not in busy])
    return sorted(busy)


def _busy(roots: Sequence[str]) -> set[str]:
    """The trees in which a worker holds a task, or has yet to see a cancel."""
    leased = _stream("pk").filter(lease_expires_at__gt=RawSQL(db.now_sql(db.current()), ()))
    cancelling = Wake.objects.filter(task=OuterRef("pk"), kind="cancel", held=False)
    tasks = Task.objects.filter(Exists(leased) | Exists(cancelling), root__in=roots)
    return set(tasks.values_list("root", flat=True))


def _sweep() -> None:
    """Remove what callers added for a task while it was being purged."""
    purged = Exists(Tombstone.objects.filter(pk=OuterRef("task_id"))) & ~Exists(_stream("task_id"))
    strays: set[str] = set()
    for table in (Wake, Key, Ask, Link):
        strays.update(table._base_manager.filter(purged).values_list("task_id", flat=True))
    _delete(strays)


def _delete(task_ids: Collection[str]) -> None:
    if task_ids:
        for table in (Wake, Key, Ask, Usage):
            deletion.delete_rows(table._meta.db_table, "task_id", task_ids)
        deletion.delete_rows(Task._meta.db_table, "id", task_ids)
        deletion.delete_streams(task_ids, clock.micros())


def _stream(column: str) -> QuerySet[Stream]:
    return Stream.objects.filter(pk=OuterRef(column))
