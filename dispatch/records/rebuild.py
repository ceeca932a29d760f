"""Recreating the Task, Ask and Usage rows from the log.

Rows are overwritten in place: a worker's statement that is already waiting would miss new ones.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple, cast

from django.contrib.auth import get_user_model
from django.db import OperationalError, models
from django.db.models import Exists, OuterRef

from dispatch.models import Ask, Task, Usage, Wake
from dispatch.queue import index, wakes
from dispatch.records.locking import give_way, lock_streams
from ledger import db, log, sql
from ledger.audit import scan
from ledger.audit.verify import Fault
from ledger.envelope import Head
from ledger.errors import DamagedLog
from ledger.events import AskOpened, AskWithdrawn, TaskWoken
from ledger.journal import Journal
from ledger.models import Stream
from ledger.sql import StreamRow, Write
from ledger.wakes import HALTING, AskDecided

# Their workers wait while these are written.
_TASKS_PER_TRANSACTION = 50
_ASK_TYPES = [kind.__name__ for kind in (AskOpened, AskWithdrawn, TaskWoken)]
_NEWER = "a newer version has written to it"


class Step(NamedTuple):
    tasks: int
    # The tasks whose rows could not be recreated.
    faults: list[Fault]


def rebuild() -> Iterator[Step]:
    for group in scan.groups(scan.streams(), _TASKS_PER_TRANSACTION):
        # Folded before any lock is taken, so that only the newest events are read under it.
        journals = {}
        for stream in group:
            with suppress(DamagedLog), _reading(stream.task_id):
                row = StreamRow(stream.head, stream.snapshot_seq)
                journals[stream.task_id] = log.load(stream.task_id, stream=row)
        task_ids = [stream.task_id for stream in group]
        yield Step(len(group), give_way(partial(_rewrite, task_ids, journals)))
    yield Step(0, give_way(_drop_rows_without_stream))


def listed_without_stream() -> list[Fault]:
    """A purge takes a task's row along with its stream."""
    tasks = Task.objects.filter(~Exists(Stream.objects.filter(pk=OuterRef("pk"))))
    cause = "it is in the task list, but its stream has been removed"
    return [Fault(task_id, None, cause) for task_id in tasks.values_list("pk", flat=True)]


def _rewrite(task_ids: list[str], journals: dict[str, Journal]) -> list[Fault]:
    streams = lock_streams(task_ids)
    # A decision closes its ask and adds its wake together, so once these are locked both show.
    list(Ask.objects.filter(task__in=task_ids).select_for_update().values_list("pk"))
    listed = set(Task.objects.filter(pk__in=task_ids).values_list("pk", flat=True))
    with_wakes = set(Wake.objects.filter(task__in=task_ids).values_list("task", flat=True))
    faults, asks = [], list[str]()
    rewritten: list[Journal] = []
    for stream in streams:
        try:
            with _reading(stream.id):
                journal = _current(stream, journals)
                deliveries = wakes.load(stream.id) if stream.id in with_wakes else []
                ask_rows = [] if stream.imported_at else _ask_rows(journal, deliveries)
        except DamagedLog as damage:
            faults.append(Fault(stream.id, damage.seq, damage.cause))
            _set_aside(stream, stream.id in listed, f"The log is damaged. {damage}")
            continue
        if journal.state.unknown_types and not stream.imported_at:
            faults.append(Fault(stream.id, None, _NEWER))
            _set_aside(stream, stream.id in listed, f"{_NEWER.capitalize()}.")
            continue
        task_row = _overwriting(index.insert_task(journal, bool(stream.imported_at)), Task)
        sql.run_writes(db.current(), [task_row, *ask_rows])
        _schedule(stream, journal, deliveries, stream.id in listed)
        rewritten.append(journal)
        asks += [row.params[0] for row in ask_rows]
    done = [journal.task_id for journal in rewritten]
    Ask.objects.filter(task__in=done).exclude(pk__in=asks).delete()
    Usage.objects.filter(task__in=done).delete()
    sql.run_writes(db.current(), [row for journal in rewritten for row in index.usage(journal)])
    _forget_deleted_owners(task_ids)
    return faults


@contextmanager
def _reading(task_id: str) -> Iterator[None]:
    try:
        yield
    except (OperationalError, TypeError, ValueError) as error:
        if db.is_postgres(db.current()):
            raise
        # SQLite lets any column hold any bytes.
        raise DamagedLog(task_id, None, "the database cannot read it") from error


def _current(stream: Stream, journals: dict[str, Journal]) -> Journal:
    # Taken out, since a journal that fails halfway through catching up is of no further use.
    journal = journals.pop(stream.id, None) or log.load(stream.id)
    log.catch_up(journal, Head(stream.head_seq, cast(bytes, stream.head_hash)))
    return journal


def _overwriting(insert: Write, model: type[models.Model]) -> Write:
    columns = [field.column for field in model._meta.fields if not field.primary_key]
    changes = ", ".join(f"{column} = excluded.{column}" for column in columns)
    return insert._replace(sql=f"{insert.sql} ON CONFLICT (id) DO UPDATE SET {changes}")


def _ask_rows(journal: Journal, deliveries: list[wakes.Delivery]) -> list[Write]:
    """An ask closes when its decision or a halt is accepted, which is before the log holds it."""
    state = journal.state
    if AskOpened.__name__ not in state.event_types:
        return []
    events = log.read(journal.task_id, until=state.seq, types=_ASK_TYPES)
    inputs = [event.payload.wake_event for event in events if type(event.payload) is TaskWoken]
    decisions = [*inputs, *(delivery.event for delivery in deliveries)]
    outcomes = {each.ask_id: each.outcome for each in decisions if isinstance(each, AskDecided)}
    halting = any(
        isinstance(delivery.event, HALTING) and delivery.id not in state.runtime.recorded_wakes
        for delivery in deliveries
    )
    rows = []
    for row in index.ask_changes(events):
        columns = row.params[:-1]
        is_open = columns[0] in state.runtime.asks and not halting
        outcome = outcomes.get(columns[0]) or ("" if is_open else "withdrawn")
        rows.append(_overwriting(row._replace(params=(*columns, outcome)), Ask))
    return rows


def _schedule(
    stream: Stream, journal: Journal, deliveries: list[wakes.Delivery], was_listed: bool
) -> None:
    """Add what the log does not say: that a worker holds the task, or that a wake can be taken."""
    state = journal.state
    # A row that was missing stays due, since its worker may be too far along to see it.
    if stream.lease_id and was_listed:
        status = "running" if state.status == "pending" else state.status
        Task.objects.filter(pk=stream.id).update(due=None, status=status)
    held = [delivery for delivery in deliveries if delivery.held]
    if not (stream.lease_id or state.ended) and (wake := wakes.first_match(held, state.waits())):
        Wake.objects.filter(pk=wake.id).update(held=False)


def _set_aside(stream: Stream, is_listed: bool, problem: str) -> None:
    """Keep the task's rows. One that has none is listed from its header, if that is whole."""
    if not is_listed:
        journal = Journal(stream.id, stream.id)
        with suppress(DamagedLog), _reading(stream.id):
            journal = log.load(stream.id, at=1)
        sql.run_writes(db.current(), [index.insert_task(journal, bool(stream.imported_at))])
    Task.objects.filter(pk=stream.id).update(problem=problem)


def _forget_deleted_owners(task_ids: list[str]) -> None:
    tasks = Task.objects.filter(pk__in=task_ids, owner__isnull=False)
    owners = set(tasks.values_list("owner", flat=True))
    users = get_user_model()._base_manager.filter(pk__in=owners)
    tasks.filter(owner__in=owners - set(users.values_list("pk", flat=True))).update(owner=None)


def _drop_rows_without_stream() -> list[Fault]:
    faults = listed_without_stream()
    for table, column in ((Task, "pk"), (Ask, "task_id"), (Usage, "task_id")):
        table._base_manager.filter(~Exists(Stream.objects.filter(pk=OuterRef(column)))).delete()
    return faults
