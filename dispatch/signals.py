"""Django signals, sent in the worker after the commit.

They are best effort: a worker that dies just after committing sends none. `on_finish` is the
hook that cannot be missed.
"""

from collections.abc import Sequence

from django.dispatch import Signal

from ledger.envelope import Envelope
from ledger.events import AskOpened
from ledger.state import State

# The sender is the agent's name. Receivers get `task_id` and `state`.
task_finished = Signal()
# The sender is the agent's name. Receivers get `task_id` and `ask`.
ask_opened = Signal()


def announce(events: Sequence[Envelope], state: State) -> None:
    if state.runtime.asks:
        for event in events:
            if type(event.payload) is AskOpened and event.payload.ask.id in state.runtime.asks:
                ask = event.payload.ask
                ask_opened.send_robust(state.header.agent, task_id=event.task_id, ask=ask)
    if events and state.ended:
        task_finished.send_robust(state.header.agent, task_id=events[-1].task_id, state=state)
