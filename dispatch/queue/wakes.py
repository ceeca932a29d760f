"""Wake rows: inputs that have been accepted and that the log may not hold yet."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import msgspec

from dispatch import clock
from ledger import db
from ledger.canonical import to_canonical_bytes
from ledger.sql import Probe, Write
from ledger.wakes import WakeEvent, identity_of, kind_of

_decode = msgspec.json.Decoder(WakeEvent).decode


class Sender(NamedTuple):
    actor: str
    # A person's name, kept for the day that their account is gone.
    name: str = ""

    @property
    def is_task(self) -> bool:
        return self.actor.startswith("task:")


class Delivery(NamedTuple):
    id: int
    # None when a newer version wrote it.
    event: WakeEvent | None
    sender: Sender
    held: bool
    sent_at: int


class Backlog:
    """A task's wakes, queued by the wait that each ends, so that no step looks through them all."""

    def __init__(self, deliveries: Iterable[Delivery]) -> None:
        self._queues: dict[str | None, deque[Delivery]] = {}
        for delivery in deliveries:
            self._queues.setdefault(_identity(delivery), deque()).append(delivery)
        self.front = self._front()

    def __iter__(self) -> Iterator[Delivery]:
        return (delivery for queue in self._queues.values() for delivery in queue)

    def remove(self, delivery: Delivery) -> None:
        self._queues[_identity(delivery)].remove(delivery)
        self.front = self._front()

    def _front(self) -> list[Delivery]:
        """Oldest first: the wakes that need no wait, and the first in line for each wait."""
        firsts = [queue[0] for identity, queue in self._queues.items() if identity and queue]
        return sorted([*self._queues.get(None, ()), *firsts])


def _identity(delivery: Delivery) -> str | None:
    return identity_of(delivery.event) if delivery.event else None


def first_match(deliveries: Iterable[Delivery], waits: Collection[str]) -> Delivery | None:
    """The oldest wake that a task with these waits can take."""
    for delivery in deliveries:
        identity = _identity(delivery)
        if identity is None or identity in waits:
            return delivery
    return None


def insert(task_id: str, event: WakeEvent, sender: Sender) -> Write:
    return Write(
        "INSERT INTO noeta_wake (task_id, kind, body, actor, sender, created_at, held) "
        "SELECT ?, ?, ?, ?, ?, ?, FALSE WHERE {fenced}",
        (task_id, kind_of(event), to_canonical_bytes(event).decode(), *sender, clock.micros()),
    )


def settle(task_id: str, consumed: Collection[int], kept: Collection[int]) -> list[Write]:
    """Delete the recorded wakes, and stop the others from making the task claimable."""
    which = f"WHERE task_id = ? AND id IN {db.json_list_sql(db.dialect(), 'bigint')} AND {{fenced}}"
    changes = (("DELETE FROM noeta_wake", consumed), ("UPDATE noeta_wake SET held = TRUE", kept))
    return [Write(f"{sql} {which}", (task_id, db.json_list(ids))) for sql, ids in changes if ids]


def count_fresh(task_id: str) -> Probe:
    return Probe("SELECT count(*) FROM noeta_wake WHERE task_id = ? AND NOT held", (task_id,))


def all_of(task_sql: str) -> str:
    """A subquery that gives a task's wakes in the form that `parse` reads."""
    row = "(id, body, actor, sender, CAST(held AS integer), created_at)"
    if db.is_postgres(db.dialect()):
        rows = f"json_agg(json_build_array{row})::text"
    else:
        rows = f"json_group_array(json_array{row})"
    return f"SELECT {rows} FROM noeta_wake WHERE task_id = {task_sql}"


def parse(rows: str | None) -> list[Delivery]:
    return [
        Delivery(wake_id, _event_of(body), Sender(actor, name), bool(held), at)
        for wake_id, body, actor, name, held, at in sorted(msgspec.json.decode(rows or "[]"))
    ]


def load(task_id: str) -> list[Delivery]:
    return parse(db.query(db.current(), all_of("?"), (task_id,))[0][0])


def fresh_under(holder: str) -> dict[str, int]:
    """For each task that a worker holds, the number of fresh wakes."""
    sql = (
        "SELECT CAST(task_id AS text), count(*) FROM noeta_wake JOIN noeta_stream s "
        "ON s.id = task_id WHERE NOT held AND lease_holder = ? GROUP BY task_id"
    )
    return dict(db.query(db.current(), sql, (holder,)))


def _event_of(body: str) -> WakeEvent | None:
    try:
        event: WakeEvent = _decode(body)
    except msgspec.DecodeError:
        return None
    return event
