"""Pages that cost the same wherever they are in a list, and however long it is."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from rest_framework.request import Request
from rest_framework.utils.urls import replace_query_param

from dispatch.api.shapes import Page
from ledger import log
from ledger.envelope import Envelope
from ledger.events import TaskWoken
from ledger.models import Event
from ledger.wakes import Rewind

Row = TypeVar("Row")
T = TypeVar("T")

_SAID = ("LLMRequestFinished", "MessagesAppended")


def page(
    request: Request,
    rows: Sequence[Row],
    limit: int,
    cursor: str,
    show: Callable[[Sequence[Row]], list[T]],
) -> Page[T]:
    """`rows` has one more than `limit` if there is a next page. `cursor` is their attribute."""
    if len(rows) <= limit:
        return Page(show(rows), None)
    after: Any = getattr(rows[limit - 1], cursor)
    return Page(
        show(rows[:limit]), replace_query_param(request.build_absolute_uri(), "after", after)
    )


def message_events(task_id: str, after: int, count: int) -> list[Envelope]:
    """The next events that hold messages, without those that a rewind has taken away."""
    found: list[Envelope] = []
    for first, last in _live_stretches(task_id, after):
        said = Event.objects.filter(task=task_id, seq__range=(first, last), type__in=_SAID)
        if seqs := list(said.order_by("seq").values_list("seq", flat=True)[: count - len(found)]):
            found += log.read(task_id, first - 1, seqs[-1], _SAID)
        if len(found) == count:
            break
    return found


def _live_stretches(task_id: str, after: int) -> Iterator[tuple[int, int]]:
    first = after + 1
    for to_seq, seq in sorted(_rewinds(task_id, after)):
        if first < to_seq:
            yield first, to_seq - 1
        first = max(first, seq + 1)
    yield first, log.LAST_SEQ


def _rewinds(task_id: str, after: int) -> Iterator[tuple[int, int]]:
    """Each target is read from the wake, since TaskRewound itself holds a whole conversation."""
    rewound = Event.objects.filter(task=task_id, type="TaskRewound", seq__gt=after)
    for seq, cause in rewound.values_list("seq", "causation_id"):
        woken = log.read(task_id, (cause or 0) - 1, cause or 0)[0].payload
        assert isinstance(woken, TaskWoken) and isinstance(woken.wake_event, Rewind)
        yield woken.wake_event.to_seq, seq
