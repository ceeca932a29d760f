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
from django.db import connections, router, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from psycopg.pq import TransactionStatus

from ledger.models import Stream
from ledger.postgres import Row as Row
from ledger.postgres import Statements

Database = BaseDatabaseWrapper

_BEGUN = (TransactionStatus.INTRANS, TransactionStatus.INERROR)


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


def is_in_transaction(db: Database) -> bool:
    """As the driver sees it, whoever began it."""
    if is_postgres(db):
        return db.connection.pgconn.transaction_status in _BEGUN
    return bool(db.connection.in_transaction)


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
    with db.wrap_database_errors:
        if db.vendor == "postgresql":
            return _statements(db).run(_numbered(sql), params)
        return list(_open(db).execute(sql, params))


def query_together(db: Database, statements: Iterable[tuple[str, Any]]) -> list[list[Row]]:
    """In one round trip to PostgreSQL, outside a transaction."""
    try:
        with db.wrap_database_errors:
            return _statements(db).run_together([(_numbered(s), each) for s, each in statements])
    except BaseException:
        # A pipeline that is cut short leaves its connection open but unusable.
        db.close()
        raise


def execute_many(db: Database, sql: str, rows: Iterable[Sequence[Any]]) -> None:
    with db.wrap_database_errors:
        if is_postgres(db):
            _statements(db).run_many(_numbered(sql), rows)
        else:
            _open(db).executemany(sql, rows)


def _open(db: Database) -> Any:
    """The driver's own connection."""
    if db.connection is None:
        db.ensure_connection()
    db.validate_no_broken_transaction()
    return db.connection


def _statements(db: Any) -> Statements:
    connection = _open(db)
    statements: Statements | None = getattr(db, "noeta_statements", None)
    if statements is None or statements.connection is not connection:
        statements = db.noeta_statements = Statements(connection)
    return statements


def json_list_sql(db: Database, kind: str) -> str:
    """A subquery over one parameter that holds a JSON list, for use after IN."""
    if is_postgres(db):
        return f"(SELECT value::{kind} FROM json_array_elements_text(?::json))"
    return "(SELECT value FROM json_each(?))"


def json_list(values: Iterable[object]) -> str:
    return msgspec.json.encode(list(values)).decode()
