"""Choosing task trees to purge. Each is named by its root, and nothing here changes anything."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from django.db.models import Count, Exists, Max, OuterRef, Q, QuerySet, Subquery, Sum

from dispatch.models import Task
from ledger import log
from ledger.errors import DamagedLog
from ledger.models import Stream
from ledger.values import ENDED

# An imported task never runs, whatever its status.
OPEN = Q(imported=False) & ~Q(status__in=ENDED)
_TREES_PER_PAGE = 50


class Tree(NamedTuple):
    root: str
    agent: str
    tasks: int
    open_tasks: int
    events: int


def holding(task_ids: Collection[str]) -> list[str]:
    return _roots(Task.objects.filter(pk__in=task_ids))


def finished_before(moment: datetime) -> list[str]:
    """Trees in which every task had ended by then. An imported tree counts from its import."""
    imported_since = Exists(Stream.objects.filter(pk=OuterRef("pk"), imported_at__gte=moment))
    recent = Task.objects.filter(OPEN | Q(updated_at__gte=moment) | imported_since)
    return _roots(Task.objects.filter(~Exists(recent.filter(root=OuterRef("root")))))


def owned_by(user_pk: object) -> list[str]:
    """Once a user is deleted, only the log says which tasks were theirs."""
    roots = set(_roots(Task.objects.filter(owner=user_pk)))  # type: ignore[misc]
    ownerless = Task.objects.filter(owner=None, parent=None, imported=False)
    for root in _roots(ownerless):
        with suppress(DamagedLog):
            owners = [getattr(event.payload, "owner", None) for event in log.read(root, until=1)]
            if owners == [str(user_pk)]:
                roots.add(root)
    return sorted(roots)


def describe(roots: Sequence[str]) -> Iterator[Tree]:
    length = Subquery(Stream.objects.filter(pk=OuterRef("pk")).values("head_seq"))
    for page in pages(roots):
        trees = Task.objects.filter(root__in=page).values_list("root").order_by("root_id")
        figures = trees.annotate(
            name=Max("agent", filter=Q(parent=None), default=""),
            size=Count("pk"),
            open=Count("pk", filter=OPEN),
            events=Sum(length, default=0),
        )
        yield from map(Tree._make, figures)


def pages(roots: Sequence[str]) -> Iterator[Sequence[str]]:
    for start in range(0, len(roots), _TREES_PER_PAGE):
        yield roots[start : start + _TREES_PER_PAGE]


def _roots(tasks: QuerySet[Task]) -> list[str]:
    return list(tasks.values_list("root", flat=True).distinct().order_by("root_id"))
