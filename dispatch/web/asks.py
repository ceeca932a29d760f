"""An ask as its card shows it, on a task's page or in the inbox."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from dispatch.client import Client
from dispatch.models import Ask
from dispatch.web.tasks import owner_names
from ledger import values

PAGE_ASKS = 20


class Card(NamedTuple):
    ask: Ask
    # None if the row is damaged.
    detail: values.Ask | None
    owner: str | None
    decidable: bool
    # Whoever only decides an ask is shown nothing else of its task.
    task_visible: bool


def cards(client: Client, asks: Sequence[Ask]) -> list[Card]:
    owners = owner_names([ask.task for ask in asks])
    tasks = client.tasks().filter(pk__in={ask.task_id for ask in asks})
    visible = set(tasks.values_list("pk", flat=True))
    return [
        Card(
            ask,
            detail_of(ask),
            owners.get(ask.task.owner_id),
            client.can_decide(ask) and not ask.task.imported,
            ask.task_id in visible,
        )
        for ask in asks
    ]


def detail_of(ask: Ask) -> values.Ask | None:
    try:
        return ask.detail
    except msgspec.DecodeError:
        return None
