"""What a tool, guard or hook is told about its task."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from django.apps import apps
from django.core.exceptions import ObjectDoesNotExist, PermissionDenied

from ledger.events import TaskCreated
from ledger.messages import Attachment, ContentRef


@dataclass(frozen=True)
class TaskFiles:
    """A task's files by name, as they stand at this point of its log."""

    index: Mapping[str, Attachment]
    load: Callable[[ContentRef], bytes]
    # The most bytes of text that one tool result may show the model.
    page_bytes: int


class ToolContext:
    def __init__(
        self,
        task_id: str,
        header: TaskCreated,
        owner: Any,
        call_id: str,
        files: Callable[[], TaskFiles],
    ) -> None:
        self.task_id = task_id
        # The same for every attempt at one call, and different for every other call.
        self.idempotency_key = f"{task_id}-{call_id}"
        self._header = header
        self._owner = owner
        self._files = files

    @property
    def user(self) -> Any:
        """The task's owner. It raises where there is none, so no filter ever matches NULL."""
        if self._owner is None:
            raise PermissionDenied("This task has no owner.")
        return self._owner

    @property
    def subject(self) -> Any:
        """The model instance given to `start`, freshly loaded, or None. Raises if it has gone."""
        if isinstance(self._subject, ObjectDoesNotExist):
            raise self._subject
        return self._subject

    @cached_property
    def _subject(self) -> Any:
        """A miss is kept too, since an async tool cannot query again."""
        subject = self._header.subject
        try:
            return subject and apps.get_model(subject.model)._base_manager.get(pk=subject.pk)
        except ObjectDoesNotExist as gone:
            return gone

    @cached_property
    def context(self) -> Any:
        """The JSON value given to `start`."""
        return copy.deepcopy(self._header.context)

    @property
    def files(self) -> TaskFiles:
        return self._files()
