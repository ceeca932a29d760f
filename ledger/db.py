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
    db.ensure_connection()
    db.validate_no_broken_transaction()
    with db.wrap_database_errors:
        if not is_postgres(db):
            rows: list[Row] = db.connection.execute(sql, params).fetchall()
            return rows
        cursor = psycopg.RawCursor(db.connection)
        # psycopg prepares only where the database's OPTIONS set a prepare_threshold.
        cursor.execute(_numbered(sql), params, prepare=True, binary=True)
        return cursor.fetchall() if cursor.rownumber is not None else []


def execute_many(db: Database, sql: str, rows: Iterable[Sequence[Any]]) -> None:
    db.ensure_connection()
    with db.wrap_database_errors:
        if is_postgres(db):
            psycopg.RawCursor(db.connection).executemany(_numbered(sql), rows)
        else:
            db.connection.executemany(sql, rows)


def json_list_sql(db: Database, kind: str) -> str:
    """A subquery over one parameter that holds a JSON list, for use after IN."""
    if is_postgres(db):
        return f"(SELECT value::{kind} FROM json_array_elements_text(?::json))"
    return "(SELECT value FROM json_each(?))"


def json_list(values: Iterable[object]) -> str:
    return msgspec.json.encode(list(values)).decode()
