"""A task's status in the words and colours that the pages use."""

from typing import NamedTuple

from django.db.models import Q

from dispatch.models import Task


class Status(NamedTuple):
    label: str
    # "busy", "attention", "quiet", "good" or "bad".
    tone: str


_BY_STATUS = {
    "pending": Status("Queued", "quiet"),
    "running": Status("Running", "busy"),
    "completed": Status("Completed", "good"),
    "failed": Status("Failed", "bad"),
    "cancelled": Status("Cancelled", "quiet"),
}
_BY_REASON = {
    "approval": Status("Needs approval", "attention"),
    "question": Status("Needs an answer", "attention"),
    "budget": Status("Over budget", "attention"),
    "parked": Status("Parked", "attention"),
    "stopped": Status("Stopped", "attention"),
    "message": Status("Ready for a message", "quiet"),
    "signal": Status("Awaiting a signal", "quiet"),
    "timer": Status("Sleeping", "quiet"),
    "children": Status("Awaiting subtasks", "busy"),
    "retry": Status("Retrying the model", "busy"),
}
UNREADABLE = Status("Cannot run", "bad")

_ATTENTION = [reason for reason, status in _BY_REASON.items() if status.tone == "attention"]
FILTERS = {
    "attention": ("Needs a person", Q(status="suspended", reason__in=_ATTENTION)),
    "suspended": ("Waiting", Q(status="suspended")),
    **{name: (status.label, Q(status=name)) for name, status in _BY_STATUS.items()},
}


def describe(status: str, reason: str) -> Status:
    return _BY_STATUS.get(status) or _BY_REASON.get(reason) or Status("Waiting", "quiet")


def status_of(task: Task) -> Status:
    return UNREADABLE if task.problem else describe(task.status, task.reason)
