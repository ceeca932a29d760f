"""Folds of long tasks that pages follow, kept so that an update reads only new events."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from dispatch.models import Task
from ledger import db, log, sql
from ledger.journal import Journal
from ledger.state import State

_MAX_KEPT = 16
_kept: dict[str, Journal] = {}
_lock = threading.Lock()


@contextmanager
def state_of(task: Task, reuse: bool) -> Iterator[State]:
    """Without `reuse`, as when a page is opened, the log is read and checked afresh."""
    # Taken out while in use, since catching up changes the state in place.
    with _lock:
        journal = _kept.pop(task.id, None)
    stream = sql.stream(db.current(), task.id)
    if reuse and journal and stream:
        log.catch_up(journal, stream.head)
    else:
        journal = log.load(task.id, stream=stream)
    yield journal.state
    if journal.state.snapshot_seq and not journal.state.ended:
        with _lock:
            _kept[task.id] = journal
            if len(_kept) > _MAX_KEPT:
                del _kept[next(iter(_kept))]
