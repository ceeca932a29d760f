"""Reading events for display, where one damaged row must not hide its neighbours."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from django.db import models
from django.db.models.functions import Cast

from ledger import events, log
from ledger.db import Row
from ledger.envelope import Envelope
from ledger.errors import DamagedLog
from ledger.models import Event

Events = models.QuerySet[Event]

# SQLite lets a value of any type into any column.
_ROW: tuple[Any, ...] = (
    *("task_id", "seq"),
    *[Cast(name, models.TextField()) for name in ("type", "actor", "origin", "trace_id")],
    Cast("causation_id", models.IntegerField()),
    Cast("tool", models.TextField()),
    Cast("at", models.BigIntegerField()),
    Cast("payload", models.TextField()),
    Cast("hash", models.BinaryField()),
)


class Unreadable(events.Payload, frozen=True):
    """Stands for a payload that cannot be decoded."""

    cause: str


class Stretch(NamedTuple):
    """The events from `first` up to the one at `by`, which set them aside."""

    kind: str
    first: int
    by: int


def of_task(task_id: str) -> Events:
    return Event.objects.filter(task_id=task_id).order_by("seq")


def read(found: Events) -> list[Envelope]:
    return [_envelope(row[0], row[1:]) for row in found.values_list(*_ROW)]


def first(found: Events) -> Envelope | None:
    return next(iter(read(found[:1])), None)


def stretches(task_id: str, since: int) -> list[Stretch]:
    """The rewound and abandoned stretches that may hold an event at or after `since`."""
    markers = of_task(task_id).filter(
        seq__gt=since, type__in=("TaskRewound", "StepAttemptAbandoned")
    )
    found = []
    for event in read(markers):
        if isinstance(event.payload, events.TaskRewound):
            found.append(Stretch("rewound", event.payload.to_seq, event.seq))
        elif isinstance(event.payload, events.StepAttemptAbandoned) and event.causation_id:
            found.append(Stretch("abandoned", event.causation_id, event.seq))
    return found


def holding(seq: int, among: Iterable[Stretch]) -> list[Stretch]:
    """For each kind, the first stretch that set this event aside."""
    found: dict[str, Stretch] = {}
    for stretch in among:
        if stretch.first <= seq < stretch.by:
            found.setdefault(stretch.kind, stretch)
    return list(found.values())


def _envelope(task_id: str, row: Row) -> Envelope:
    try:
        return log.decode(task_id, [row])[0]
    except DamagedLog as damage:
        return Envelope(task_id, *row, Unreadable(damage.cause))  # type: ignore[call-arg]
