from django.db import models

from ledger.fields import IdField, InstantField

# What every turn writes. The audit's indexes leave these values out, so a turn adds no entry.
ROUTINE = {
    "type": ("ContextPlanComposed", "LLMRequestFinished", "ToolCallStarted", "MessagesAppended"),
    "actor": ("engine", "llm", "tool"),
}


def not_routine(column: str) -> models.Q:
    """A query repeats this to use the index. SQLite cannot match a NOT IN with parameters."""
    return models.Q(*[~models.Q(**{column: value}) for value in ROUTINE[column]])


class Stream(models.Model):
    """One task's log: its head, and the lease that fences appends to it."""

    id = IdField(primary_key=True)
    head_seq = models.IntegerField()
    head_hash = models.BinaryField()
    snapshot_seq = models.IntegerField(null=True)
    lease_id = IdField(null=True)
    lease_holder = IdField(null=True)
    # By the database's clock.
    lease_expires_at = InstantField(null=True)
    # An imported stream is a record of something that ran elsewhere. It is never leased.
    imported_at = InstantField(null=True)

    class Meta:
        db_table = "noeta_stream"
        default_permissions = ()
        permissions = [("audit_task", "Can read every task and its audit trail")]
        indexes = [
            models.Index(
                name="noeta_stream_leased",
                fields=["lease_expires_at"],
                condition=models.Q(lease_expires_at__isnull=False),
            )
        ]

    def __str__(self) -> str:
        return str(self.id)


class Event(models.Model):
    pk = models.CompositePrimaryKey("task_id", "seq")
    # The fence has already found the stream, so a constraint would only cost time.
    task = models.ForeignKey(
        Stream, models.DO_NOTHING, db_constraint=False, db_index=False, related_name="events"
    )
    trace_id = IdField()
    at = InstantField()
    seq = models.IntegerField()
    causation_id = models.IntegerField(null=True)
    type = models.TextField()
    actor = models.TextField()
    origin = models.TextField()
    tool = models.TextField(null=True)  # noqa: DJ001 (NULL and "" hash differently)
    hash = models.BinaryField()
    # Text, since jsonb would reorder keys, respell numbers and refuse NUL.
    payload = models.TextField()

    class Meta:
        db_table = "noeta_event"
        default_permissions = ()
        indexes = [
            models.Index(name="noeta_event_at", fields=["at"]),
            # A page of messages must know every later rewind, without reading the events between.
            models.Index(
                name="noeta_event_rewound",
                fields=["task", "seq"],
                condition=models.Q(type="TaskRewound"),
            ),
            *[
                models.Index(
                    name=f"noeta_event_{column}",
                    fields=[column, "at"],
                    condition=not_routine(column),
                )
                for column in ROUTINE
            ],
        ]

    def __str__(self) -> str:
        return f"{self.seq} {self.type}"


class Blob(models.Model):
    hash = models.CharField(primary_key=True, max_length=64)
    size = models.BigIntegerField()
    data = models.BinaryField()

    class Meta:
        db_table = "noeta_blob"
        default_permissions = ()

    def __str__(self) -> str:
        return self.hash


class Link(models.Model):
    """A task's claim on a blob. It protects the blob, and is the only way to reach it."""

    pk = models.CompositePrimaryKey("task_id", "blob_id")
    task = models.ForeignKey(
        Stream, models.DO_NOTHING, db_constraint=False, db_index=False, related_name="links"
    )
    blob = models.ForeignKey(Blob, models.DO_NOTHING, related_name="links")

    class Meta:
        db_table = "noeta_link"
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.task_id} {self.blob_id}"


class Tombstone(models.Model):
    """What is left of a purged stream, so that its absence can be told from a theft."""

    id = IdField(primary_key=True)
    head_seq = models.IntegerField()
    head_hash = models.BinaryField()
    purged_at = InstantField()

    class Meta:
        db_table = "noeta_tombstone"
        default_permissions = ()

    def __str__(self) -> str:
        return str(self.id)
