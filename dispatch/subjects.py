"""Finding the tasks that were started with `subject=`."""

from django.db.models import Model, QuerySet

from dispatch.client import Client
from dispatch.client.steering import subject_of
from dispatch.models import Task


def tasks_about(subject: Model, client: Client) -> QuerySet[Task]:
    """The object's tasks that the client may see, newest first, with their children."""
    named = subject_of(subject)
    found = client.tasks().filter(subject_model=named.model, subject_pk=named.pk)
    # Repeats the condition of the partial index, without which SQLite would not use it.
    return found.exclude(subject_model="")
