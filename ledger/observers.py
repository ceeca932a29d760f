"""Readers that see each envelope after it commits, on the thread that wrote it."""

import logging
import threading
from collections.abc import Callable, Sequence

from ledger.envelope import Envelope
from ledger.errors import LedgerError

Observer = Callable[[Envelope], None]

logger = logging.getLogger("noeta.ledger")
_observers: list[Observer] = []


class _Observing(threading.local):
    active = False


_observing = _Observing()


def subscribe(observer: Observer) -> Callable[[], None]:
    """Add an observer to this process, and return the function that removes it."""
    _observers.append(observer)
    return lambda: _observers.remove(observer)


def notify(events: Sequence[Envelope]) -> None:
    if not _observers:
        return
    _observing.active = True
    try:
        for event in events:
            for observer in tuple(_observers):
                try:
                    observer(event)
                except Exception:
                    place = {"task_id": event.task_id, "seq": event.seq}
                    logger.exception("Observer %r failed", observer, extra=place)
    finally:
        _observing.active = False


def refuse_writes() -> None:
    if _observing.active:
        raise LedgerError("An observer only reads: it cannot write to a stream.")


class AuditObserver:
    """Logs a line for each event to `noeta.audit`: its kind by origin, its author by actor."""

    CATEGORIES = {
        "engine": "decision",
        "llm": "model",
        "tool": "effect",
        "observer": "observation",
        "system": "input",
    }

    def __call__(self, event: Envelope) -> None:
        category = self.CATEGORIES.get(event.origin, "unknown")
        logging.getLogger("noeta.audit").info(
            "%s %s by %s",
            category,
            event.type,
            event.actor,
            extra={
                "task_id": event.task_id,
                "seq": event.seq,
                "category": category,
                "actor": event.actor,
            },
        )
