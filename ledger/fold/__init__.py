"""state = fold(log). The live worker and every reader use these same handlers."""

import logging
from collections.abc import Iterable

from ledger.envelope import Envelope
from ledger.fold import calls, conversation, lifecycle  # noqa: F401 (they fill the table)
from ledger.fold.table import HANDLERS
from ledger.state import State, genesis

logger = logging.getLogger("noeta.ledger")


def apply(state: State, event: Envelope) -> None:
    handler = HANDLERS.get(event.type)
    if handler:
        handler(state, event.payload, event)
    else:
        logger.warning(
            "Skipped an event of unknown type %s",
            event.type,
            extra={"task_id": event.task_id, "seq": event.seq},
        )
    state.seq = event.seq
    state.updated_at = event.at
    state.event_types.add(event.type)


def fold(events: Iterable[Envelope], state: State | None = None) -> State:
    """Fold from genesis, or on top of `state`, which is changed in place."""
    state = state or genesis()
    for event in events:
        apply(state, event)
    return state
