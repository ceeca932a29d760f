"""Task, Ask and Usage are indexes that `rebuild` recreates from the log. Wake and Key are not."""

import json
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from django.conf import settings
from django.db import models
from django.db.models import Q
from django.db.models.expressions import RawSQL

from dispatch import conf
from ledger import db, values
from ledger.canonical import clean_text, restore
from ledger.fields import IdField, InstantField
from ledger.models import Stream
from ledger.wakes import WakeEvent

# From this many crashes at one point, a task runs apart from other such suspects.
SUSPECT = 2
# Fine enough for one token of a cheap model.
COST_PLACES = 9
_DOLLARS: dict[str, Any] = {"max_digits": 18, "decimal_places": COST_PLACES}
# The log outlives users and rows come and go with `rebuild`, so nothing here is a constraint.
_LOOSE: dict[str, Any] = {"db_constraint": False, "db_index": False}


class Task(models.Model):
    id = IdField(primary_key=True)
    agent = models.TextField()
    # Only the start of a long goal.
    goal = models.TextField()
    conversation = models.BooleanField()
    owner = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+", **_LOOSE
    )
    parent = models.ForeignKey(
        "self", models.DO_NOTHING, null=True, related_name="children", **_LOOSE
    )
    root = models.ForeignKey("self", models.DO_NOTHING, related_name="tree", **_LOOSE)
    subject_model = models.TextField()
    subject_pk = models.TextField()
    imported = models.BooleanField()
    created_at = InstantField()

    status = models.TextField()
    # A JSON list of the identities of the wakes that a suspended task can take.
    waits = models.TextField()
    # Why it is suspended: an ask's kind, "message", "signal", "timer", "children", "retry"
    # or "stopped".
    reason = models.TextField()
    # Why workers leave it alone: a damaged log, or one from a newer version.
    problem = models.TextField()
    # When a worker should next look. It is NULL under a lease, and while only a wake can help.
    due = InstantField(null=True)
    # Workers that have died since the task last made progress.
    crashes = models.SmallIntegerField()
    updated_at = InstantField()
    cost = models.DecimalField(**_DOLLARS)
    unpriced = models.IntegerField()
    tokens = models.BigIntegerField()

    class Meta:
        db_table = "noeta_task"
        default_permissions = ()
        permissions = [
            ("start_task", "Can start and fork tasks"),
            ("signal_task", "Can send a signal to any task"),
            ("operate_task", "Can resolve parked calls and extend budgets"),
        ]
        indexes = [
            models.Index(name="noeta_task_due", fields=["due"], condition=Q(due__isnull=False)),
            # Every poll looks for these, and must not read through a backlog to find none.
            models.Index(
                name="noeta_task_suspect", fields=["due"], condition=Q(crashes__gte=SUSPECT)
            ),
            models.Index(name="noeta_task_owner", fields=["owner", "id"]),
            models.Index(name="noeta_task_root", fields=["root"]),
            models.Index(name="noeta_task_status", fields=["status", "id"]),
            models.Index(
                name="noeta_task_subject",
                fields=["subject_model", "subject_pk"],
                condition=~Q(subject_model=""),
            ),
        ]

    def __str__(self) -> str:
        return f"{self.agent} {self.id}"

    @property
    def ended(self) -> bool:
        return self.status in values.ENDED


class Wake(models.Model):
    """An accepted input, deleted once the log holds it. On an ended task it is undelivered."""

    task = models.ForeignKey(Task, models.DO_NOTHING, related_name="wakes", db_constraint=False)
    kind = models.TextField()
    body = models.TextField()
    actor = models.TextField()
    sender = models.TextField()
    created_at = InstantField()
    # A worker has seen it and the task could not take it yet, so it makes nothing claimable.
    held = models.BooleanField()

    class Meta:
        db_table = "noeta_wake"
        default_permissions = ()
        indexes = [models.Index(name="noeta_wake_fresh", fields=["id"], condition=Q(held=False))]

    def __str__(self) -> str:
        return f"{self.kind} for {self.task_id}"

    @cached_property
    def event(self) -> WakeEvent:
        return restore(self.body, WakeEvent)  # type: ignore[arg-type]


class Ask(models.Model):
    id = IdField(primary_key=True)
    task = models.ForeignKey(Task, models.DO_NOTHING, related_name="asks", db_constraint=False)
    kind = models.TextField()
    authority = models.TextField()
    body = models.TextField()
    created_at = InstantField()
    # Empty while it is open. Setting it is what people, deadlines and cancels compete for.
    outcome = models.TextField()

    class Meta:
        db_table = "noeta_ask"
        default_permissions = ()
        indexes = [
            models.Index(name="noeta_ask_open", fields=["authority", "id"], condition=Q(outcome=""))
        ]

    def __str__(self) -> str:
        return f"{self.kind} on {self.task_id}"

    @cached_property
    def detail(self) -> values.Ask:
        return restore(self.body, values.Ask)

    @property
    def prompt(self) -> str:
        return self.detail.prompt

    @property
    def tool(self) -> str | None:
        return self.detail.tool

    @property
    def arguments(self) -> Any:
        if not self.detail.arguments:
            return None
        # A model's own text may be blank, or escape half of a surrogate pair.
        value = json.loads(self.detail.arguments.strip() or "{}")
        return json.loads(clean_text(json.dumps(value, ensure_ascii=False)))

    @property
    def choices(self) -> tuple[str, ...]:
        return self.detail.choices or ()

    @property
    def deadline(self) -> datetime | None:
        return self.detail.deadline


class Key(models.Model):
    """A used idempotency key."""

    # A hash of the caller, the verb and the key.
    id = models.CharField(primary_key=True, max_length=64)
    fingerprint = models.CharField(max_length=64)
    task = models.ForeignKey(Task, models.DO_NOTHING, related_name="+", db_constraint=False)

    class Meta:
        db_table = "noeta_key"
        default_permissions = ()

    def __str__(self) -> str:
        return self.id


class Usage(models.Model):
    """One task's own use of one model on one day (UTC, counted from 1970)."""

    pk = models.CompositePrimaryKey("task_id", "day", "model")
    task = models.ForeignKey(Task, models.DO_NOTHING, related_name="usage", **_LOOSE)
    day = models.IntegerField()
    model = models.TextField()
    cost = models.DecimalField(**_DOLLARS)
    unpriced = models.IntegerField()
    input_tokens = models.BigIntegerField()
    output_tokens = models.BigIntegerField()
    cached_tokens = models.BigIntegerField()
    calls = models.IntegerField()
    failures = models.IntegerField()
    waited_micros = models.BigIntegerField()

    class Meta:
        db_table = "noeta_usage"
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.task_id} {self.day} {self.model}"


class WorkerQuerySet(models.QuerySet["Worker"]):
    def live(self) -> "WorkerQuerySet":
        patience = timedelta(seconds=conf.settings().lease_seconds) // timedelta(microseconds=1)
        return self.filter(seen_at__gt=RawSQL(f"{db.now_sql(db.current())} - {patience}", ()))


class Worker(models.Model):
    """A process that claims tasks. Its id is the `lease_holder` of their streams."""

    id = IdField(primary_key=True)
    host = models.TextField()
    pid = models.IntegerField()
    started_at = InstantField()
    # By the database's clock.
    seen_at = InstantField()
    tasks = models.IntegerField()

    objects = WorkerQuerySet.as_manager()

    class Meta:
        db_table = "noeta_worker"
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.host}:{self.pid}"


# The admin lists only models, and refuses those with a composite key. These give pages a place.


class EventList(Task):
    class Meta:
        proxy = True
        default_permissions = ()
        verbose_name = "event"


class UsageReport(Task):
    class Meta:
        proxy = True
        default_permissions = ()
        verbose_name = verbose_name_plural = "usage"


class Lease(Stream):
    class Meta:
        proxy = True
        default_permissions = ()
