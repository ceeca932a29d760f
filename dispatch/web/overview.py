"""All that a task's page says apart from the conversation: how it stands and what it has used."""

from datetime import datetime
from typing import Any, NamedTuple

import msgspec
from django.db.models import QuerySet

from dispatch.client import Client
from dispatch.models import Task, Wake
from dispatch.queue.index import reason_of
from dispatch.web import asks, status
from ledger.canonical import from_micros
from ledger.state import State
from ledger.values import Wait
from ledger.wakes import MessageSent, SignalSent

MAX_LISTED = 200
_REQUESTS = {
    "cancel": "Cancelling",
    "rewind": "Rewinding",
    "interrupt": "Interrupting",
    "resume": "Resuming",
}


class Meter(NamedTuple):
    label: str
    used: Any
    cap: Any


def children_of(task: Task) -> QuerySet[Task]:
    """The newest ones. They are found through the root, which has an index."""
    return Task.objects.filter(root=task.root_id, parent=task.id).order_by("-id")[:MAX_LISTED]


def _is_shown(wake: Wake) -> bool:
    """A worker that meets one that cannot be read reports it as the task's problem."""
    try:
        return isinstance(wake.event, MessageSent | SignalSent)
    except msgspec.DecodeError:
        return False


class Overview:
    def __init__(self, client: Client, task: Task, state: State) -> None:
        self.task, self.state = task, state
        waiting = list(task.wakes.exclude(pk__in=state.runtime.recorded_wakes).order_by("id"))
        self._inputs = {wake.kind for wake in waiting if not wake.held}
        self.queued = [wake for wake in waiting if _is_shown(wake)][:MAX_LISTED]
        self.cards = asks.cards(client, list(client.asks(task.id)[: asks.PAGE_ASKS]))
        self.children = list(children_of(task))[::-1]
        self.files = list(state.context.files.values())[-MAX_LISTED:]
        self.reason = reason_of(state)

    @property
    def problem(self) -> str:
        if self.state.unknown_types:
            return "A newer version has written to this task's log, so only a newer worker runs it."
        return self.task.problem

    @property
    def status(self) -> status.Status:
        if self.problem:
            return status.UNREADABLE
        if not (self.state.ended or self.task.imported):
            for kind, label in _REQUESTS.items():
                if kind in self._inputs:
                    return status.Status(label, "busy")
            if self._inputs and self.state.status == "suspended":
                return status.describe("pending", "")
        return status.describe(self.state.status, self.reason)

    @property
    def is_working(self) -> bool:
        at_work = self.state.status != "suspended" or bool(self._inputs)
        return at_work and not (self.state.ended or self.task.imported or self.problem)

    @property
    def can_interrupt(self) -> bool:
        return self.is_working or self.reason not in ("", "message", "stopped")

    @property
    def waits(self) -> list[Wait]:
        return [call.wait for call in self.state.runtime.calls.values() if call.wait]

    @property
    def waiting_since(self) -> datetime:
        return from_micros(self.state.runtime.suspended_at or self.state.updated_at)

    @property
    def elapsed(self) -> int:
        return self.state.updated_at - self.state.created_at

    @property
    def structured_answer(self) -> bool:
        return self.state.answer is not None and not isinstance(self.state.answer, str)

    @property
    def meters(self) -> list[Meter]:
        used = self.state.governance
        return [
            Meter(label, amount, getattr(used.budget, name, None))
            for name, label, amount in (
                ("tokens", "Tokens", used.input_tokens + used.output_tokens),
                ("iterations", "Model calls", used.iterations),
                ("tool_calls", "Tool calls", used.tool_calls),
            )
        ]
