"""The forms above the lists. Each splits its filter into what an index serves and the rest."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, time
from typing import Any, get_args

from django import forms
from django.contrib.auth import get_user_model
from django.core.exceptions import ObjectDoesNotExist, ValidationError
from django.db.models import Q
from django.utils import timezone

from dispatch.models import Task
from ledger.envelope import ORIGINS
from ledger.events import PAYLOAD_TYPES
from ledger.fields import parse_id
from ledger.models import ROUTINE, not_routine
from ledger.values import AskKind, Status

_REASONS = (*get_args(AskKind), "message", "signal", "timer", "children", "retry", "stopped")


def choice(values: Iterable[str], label: str | None = None) -> forms.ChoiceField:
    choices = [("", "Any"), *[(value, value) for value in values]]
    return forms.ChoiceField(required=False, choices=choices, label=label)


def text(label: str | None = None, hint: str = "", size: int = 12) -> forms.CharField:
    widget = forms.TextInput({"placeholder": hint, "size": size})
    return forms.CharField(required=False, label=label, max_length=500, widget=widget)


def day(label: str) -> forms.DateField:
    widget = forms.DateInput({"type": "date"}, format="%Y-%m-%d")
    return forms.DateField(required=False, label=label, widget=widget)


def task(label: str | None = None) -> forms.UUIDField:
    widget = forms.TextInput({"placeholder": "id", "size": 12})
    return forms.UUIDField(required=False, label=label, widget=widget)


class UserField(forms.CharField):
    """Takes a username, and gives the user."""

    def __init__(self, label: str | None = None) -> None:
        widget = forms.TextInput({"placeholder": "username", "size": 12})
        super().__init__(required=False, label=label, widget=widget)

    def clean(self, value: Any) -> Any:
        users: Any = get_user_model()._default_manager
        try:
            return (name := super().clean(value)) and users.get_by_natural_key(name)
        except (ObjectDoesNotExist, ValueError):
            raise ValidationError("No user has this name now.") from None


class Filters(forms.Form):
    # How many rows one page looks through for `scanned`, before it offers to go on.
    reach = 100_000

    def indexed(self) -> Q:
        return Q()

    def scanned(self) -> Q:
        return Q()

    def equal(self, *names: str) -> Q:
        return Q(**{name: value for name in names if (value := self.cleaned_data[name])})

    def between(self, column: str) -> Q:
        """The form's `since` and `until` days, both included, in the viewer's time zone."""
        zone, found = timezone.get_current_timezone(), Q()
        for name, lookup, moment in (("since", "gte", time.min), ("until", "lte", time.max)):
            if date := self.cleaned_data[name]:
                found &= Q(**{f"{column}__{lookup}": datetime.combine(date, moment, zone)})
        return found


class TaskFilters(Filters):
    # Searching a goal costs far more than comparing a column.
    reach = 20_000

    q = text("Search", "goal, task id or subject's key", 26)
    agent = text()
    owner = UserField()
    status = choice(get_args(Status))
    reason = choice(_REASONS, "Waiting for")
    kind = choice(("top-level", "child", "imported", "set aside"))
    since = day("Started from")
    until = day("Until")
    root = task("Root task")

    def clean_q(self) -> str:
        """A UUID that is no task's id may still be a subject's key."""
        words: str = self.cleaned_data["q"]
        self.cleaned_data["id"] = None
        with suppress(ValueError, Task.DoesNotExist):
            self.cleaned_data["id"] = Task.objects.get(pk=parse_id(words)).pk
            return ""
        return words

    def indexed(self) -> Q:
        # No index serves the dates, but they are cheap, and must be able to lead past the reach.
        return self.equal("id", "owner", "status", "root") & self.between("created_at")

    def scanned(self) -> Q:
        kinds = {
            "top-level": Q(parent=None),
            "child": ~Q(parent=None),
            "imported": Q(imported=True),
            "set aside": ~Q(problem=""),
        }
        found = self.equal("agent", "reason")
        if words := self.cleaned_data["q"]:
            found &= Q(goal__icontains=words) | Q(subject_pk=words)
        return found & kinds.get(self.cleaned_data["kind"], Q())


class EventFilters(Filters):
    type = choice(sorted(PAYLOAD_TYPES))
    origin = choice(sorted(ORIGINS))
    actor = text(hint="username or actor", size=16)
    tool = text()
    since = day("From")
    until = day("Until")
    task = task()

    def clean_actor(self) -> str:
        """`engine`, `user:7` and the like stand for themselves, even if a user has that name."""
        actor: str = self.cleaned_data["actor"]
        if actor in ("", "system", "clock", "policy", *ROUTINE["actor"]) or ":" in actor:
            return actor
        return f"user:{UserField().clean(actor).pk}"

    def indexed(self) -> Q:
        found = self.equal("task") & self.between("at")
        if column := self._rare_column():
            found &= self.equal(column) & not_routine(column)
        return found

    def scanned(self) -> Q:
        return self.equal(*{"type", "origin", "actor", "tool"} - {self._rare_column() or ""})

    def _rare_column(self) -> str | None:
        for column in ("actor", "type"):
            if self.cleaned_data[column] not in ("", *ROUTINE[column]):
                return column
        return None


class WakeFilters(Filters):
    task = task()

    def indexed(self) -> Q:
        return self.equal("task")


class BlobFilters(Filters):
    hash = text(hint="SHA-256", size=40)
    task = task()

    def indexed(self) -> Q:
        linked = self.cleaned_data["task"]
        return self.equal("hash") & (Q(links__task=linked) if linked else Q())
