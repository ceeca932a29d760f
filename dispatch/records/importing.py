"""Storing an exported tree as a record: it has no owner and no asks, and is never leased."""

from django.core.exceptions import ValidationError
from django.db import DataError

from dispatch import clock
from dispatch.errors import Conflict
from dispatch.models import Task, Usage
from dispatch.queue import index
from ledger import content, db, sql, sqlite
from ledger.audit.exportfile import BadExport, Export, ExportedTask
from ledger.envelope import COLUMNS, Envelope
from ledger.journal import Journal
from ledger.messages import ContentRef
from ledger.models import Event, Stream

_UNSTORABLE = (DataError, ValidationError, ArithmeticError, TypeError)


def import_tree(export: Export) -> None:
    """All of it or nothing. Raises Conflict or BadExport."""
    try:
        with sqlite.writers_turn(db.current()), db.atomic():
            for task in export.tasks.values():
                _store(task, export.root.id)
            _read_back(export.root.id)
    except _UNSTORABLE as error:
        raise BadExport("The file has a name or a figure that cannot be stored.") from error
    sqlite.checkpoint(db.current())


def _store(task: ExportedTask, root: str) -> None:
    columns = {
        "head_seq": task.head.seq,
        "head_hash": task.head.hash,
        "snapshot_seq": task.state.snapshot_seq,
        "imported_at": clock.now(),
    }
    if not Stream.objects.get_or_create(columns, pk=task.id)[1]:
        raise Conflict(f"Task {task.id} is already here.", "already_here")
    Event.objects.bulk_create(map(_row, task.events), batch_size=500)
    content.put(task.id, {ContentRef(h, len(data), ""): data for h, data in task.blobs.items()})
    journal = Journal(task.id, root, task.head, task.state)
    sql.run_writes(db.current(), [index.insert_task(journal, imported=True), *index.usage(journal)])


def _row(event: Envelope) -> Event:
    columns = {name: getattr(event, name) for name in COLUMNS} | {"payload": event.stored}
    return Event(task_id=event.task_id, hash=event.hash, **columns)


def _read_back(root: str) -> None:
    """A cost that is not a number would break every list and total that it is in."""
    for rows in (Task.objects.filter(root=root), Usage.objects.filter(task__root=root)):
        for row in rows.using(db.alias()):
            row._meta.get_field("cost").clean(row.cost, row)
