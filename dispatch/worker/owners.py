import copy
import threading
from typing import Any

import psycopg
from django.contrib.auth import get_user_model
from django.db import NotSupportedError, OperationalError, connections, router

from dispatch.queue.pools import Pool
from ledger import db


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


class _Lookup:
    """The ORM's query for one user, compiled once, since that costs more than running it."""

    def __init__(self, alias: str, any_pk: str) -> None:
        self._alias, self._model = alias, get_user_model()
        users = self._model._base_manager.filter(pk=any_pk).order_by()
        self._compiler: Any = users.query.get_compiler(alias)
        self._sql = self._compiler.as_sql()[0]
        columns = [column for column, _, _ in self._compiler.select]
        self._names = [column.target.attname for column in columns]
        self._converters = self._compiler.get_converters(columns)

    def get(self, pk: str) -> Any:
        connection = connections[self._alias]
        params = [self._model._meta.pk.get_db_prep_value(pk, connection)]
        rows = _fetch(connection, self._sql, params)
        for row in self._compiler.apply_converters(rows, self._converters):
            return self._model.from_db(self._alias, self._names, row)
        return None


def _fetch(connection: db.Database, sql: str, params: list[Any]) -> list[db.Row]:
    if not db.is_postgres(connection) or connection.in_atomic_block:
        with connection.cursor() as cursor:
            cursor.execute(sql, params)
            return list(cursor.fetchall())
    connection.ensure_connection()
    try:
        with connection.wrap_database_errors:
            # Unlike Django's cursor, this one can prepare.
            return psycopg.Cursor(connection.connection).execute(sql.encode(), params).fetchall()
    except NotSupportedError as error:
        # A migration has changed a column's type. The pool starts afresh on a new connection.
        raise OperationalError(str(error)) from error


_lookups: dict[str, _Lookup] = {}


def _load(pk: str) -> Any:
    # Not a replica, which may not know yet that the user has been deactivated.
    alias = router.db_for_write(get_user_model())
    if alias not in _lookups:
        _lookups[alias] = _Lookup(alias, pk)
    return _lookups[alias].get(pk)
