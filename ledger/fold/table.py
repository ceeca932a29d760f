from collections.abc import Callable
from typing import Any, TypeVar

from ledger.envelope import Envelope
from ledger.events import Payload
from ledger.state import State

P = TypeVar("P", bound=Payload)
Handler = Callable[[State, P, Envelope], None]

HANDLERS: dict[str, Handler[Any]] = {}


def handles(kind: type[P]) -> Callable[[Handler[P]], Handler[P]]:
    def register(handler: Handler[P]) -> Handler[P]:
        HANDLERS[kind.__name__] = handler
        return handler

    return register
