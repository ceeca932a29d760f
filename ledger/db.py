"""Running raw SQL on the log's database. Statements use `?` for their parameters.

This goes to the driver directly. Django's cursor binds on the client and so can never prepare,
which would halve the rate of appends.
"""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import msgspec
import psycopg
from django.db import connections, router, transaction
from django.db.backends.base.base import BaseDatabaseWrapper

from ledger.models import Stream

Database = BaseDatabaseWrapper
Row = tuple[Any, ...]


@functools.cache
def alias() -> str:
    return router.db_for_write(Stream)


def current() -> Database:
    """This thread's connection to the log's database."""
    return connections[alias()]


@functools.cache
def dialect() -> Database:
    """Never connected. It serves to word SQL on a thread that has borrowed no connection."""
    return connections.create_connection(alias())


def atomic() -> AbstractContextManager[None]:
    return transaction.atomic(using=alias())


@contextmanager
def bounded_atomic(idle_seconds: float) -> Iterator[bool]:
    """A worker's transaction, which PostgreSQL ends if the worker freezes inside it.

    Yields whether it is the outermost one, since only then may its limit be changed.
    """
    connection = current()
    outermost = not connection.in_atomic_block
    with atomic():
        if outermost:
            limit_idle(connection, idle_seconds)
        yield outermost


def limit_idle(db: Database, seconds: float) -> None:
    if is_postgres(db):
        sql = "SELECT set_config('idle_in_transaction_session_timeout', ?, true)"
        query(db, sql, (str(int(seconds * 1000)),))


def is_postgres(db: Database) -> bool:
    return db.vendor == "postgresql"


def now_sql(db: Database) -> str:
    """The database's own clock, in microseconds, so that hosts' clocks need not agree."""
    if is_postgres(db):
        return "(date_part('epoch', clock_timestamp()) * 1e6)::bigint"
    return "CAST((julianday('now') - 2440587.5) * 86400e6 AS integer)"


@functools.lru_cache(maxsize=512)
def _numbered(sql: str) -> bytes:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql).encode()


def query(db: Database, sql: str, params: Sequence[Any] = ()) -> list[Row]:
    """Run a statement and return its rows, if it has any."""
    cursor = _cursor(db)
    with db.wrap_database_errors:
        if db.vendor != "postgresql":
            return list(cursor.execute(sql, params))
        # psycopg prepares only where the database's OPTIONS set a prepare_threshold.
        cursor.execute(_numbered(sql), params, prepare=True)
        return cursor.fetchall() if cursor.rownumber is not None else []


def query_each(db: Database, sql: str, each: Sequence[Sequence[Any]]) -> list[list[Row]]:
    """Run a statement for each set of parameters. PostgreSQL commits them in one round trip."""
    if len(each) == 1 or not is_postgres(db):
        return [query(db, sql, params) for params in each]
    cursor = _cursor(db)
    with db.wrap_database_errors:
        cursor.executemany(_numbered(sql), each, returning=True)
        return [result.fetchall() for result in cursor.results()]


def execute_many(db: Database, sql: str, rows: Iterable[Sequence[Any]]) -> None:
    cursor = _cursor(db)
    with db.wrap_database_errors:
        cursor.executemany(_numbered(sql) if is_postgres(db) else sql, rows)


def _cursor(db: Any) -> Any:
    """A cursor that runs the same statement again keeps its adapters, so one is kept."""
    db.ensure_connection()
    db.validate_no_broken_transaction()
    if db.vendor != "postgresql":
        return db.connection.cursor()
    cursor = getattr(db, "noeta_cursor", None)
    if cursor is None or cursor.connection is not db.connection:
        cursor = db.noeta_cursor = psycopg.RawCursor(db.connection)
        cursor.format = psycopg.pq.Format.BINARY
    return cursor


def json_list_sql(db: Database, kind: str) -> str:
    """A subquery over one parameter that holds a JSON list, for use after IN."""
    if is_postgres(db):
        return f"(SELECT value::{kind} FROM json_array_elements_text(?::json))"
    return "(SELECT value FROM json_each(?))"


def json_list(values: Iterable[object]) -> str:
    return msgspec.json.encode(list(values)).decode()
