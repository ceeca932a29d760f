import copy
import threading
from typing import Any

from django.contrib.auth import get_user_model
from django.db import connections, router

from dispatch.queue.pools import Pool


class Owners:
    """The owners of tasks that were claimed together. Each is read once, after the claim."""

    def __init__(self) -> None:
        self._users: dict[str, Any] = {}
        self._lock = threading.Lock()

    def get(self, pk: str, pool: Pool) -> Any:
        """None if the user has been deleted."""
        with self._lock:
            if pk not in self._users:
                self._users[pk] = pool.run(_load, pk)
            return copy.copy(self._users[pk])


def _load(pk: str) -> Any:
    model = get_user_model()
    # Not a replica, which may not know yet that the user has been deactivated.
    alias = router.db_for_write(model)
    value = model._meta.pk.get_db_prep_value(pk, connections[alias])
    return next(iter(model._base_manager.raw(_select(alias, pk), [value], using=alias)), None)


_selects: dict[str, str] = {}


def _select(alias: str, pk: str) -> str:
    """Compiled once, since compiling costs more than the query."""
    if alias not in _selects:
        users = get_user_model()._base_manager.filter(pk=pk).order_by()
        _selects[alias] = users.query.get_compiler(alias).as_sql()[0]
    return _selects[alias]
