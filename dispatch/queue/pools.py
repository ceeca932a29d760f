"""Hundreds of task threads on a few database connections."""

import itertools
import logging
import math
import queue
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any, TypeVar

import psycopg
from django.db import Error, InterfaceError, InternalError, OperationalError, connections
from django.utils.functional import LazyObject, empty

from ledger import db

T = TypeVar("T")
CONNECTION_ERRORS = (OperationalError, InterfaceError)

logger = logging.getLogger("noeta.worker")


class Pool:
    """Connections to the log's database that any thread may borrow."""

    # Seconds for which `run` outlasts a database that is away.
    patience = math.inf

    def __init__(self, size: int) -> None:
        # A stack: the connection that was used last has warm plans, and others need not open.
        self._idle: list[db.Database] = []
        # One for each idle connection. Unlike Semaphore and LifoQueue, this is written in C.
        self._tickets: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(size):
            self.give(self._open())

    def _open(self) -> db.Database:
        connection = connections.create_connection(db.alias())
        # These stay open, which would starve a pool of Django's own.
        settings = connection.settings_dict
        options = {key: value for key, value in settings["OPTIONS"].items() if key != "pool"}
        connection.settings_dict = {**settings, "OPTIONS": options}
        connection.inc_thread_sharing()
        return connection

    def take(self) -> db.Database:
        self._tickets.get()
        return self._idle.pop()

    def take_working(self) -> db.Database:
        """A connection that answers, so that a stale one never fails a tool."""
        connection = self.take()
        try:
            self._persist(connection, lambda: _check(connection))
        except BaseException:
            self.give(connection)
            raise
        return connection

    def give(self, connection: db.Database) -> None:
        self._idle.append(connection)
        self._tickets.put(None)

    def run(self, work: Callable[..., T], *args: Any) -> T:
        """Call `work` with a connection as this thread's, and again whenever it is dropped."""
        connection = self.take()
        try:
            with installed(connection):
                return self._persist(connection, work, *args)
        finally:
            self.give(connection)

    @contextmanager
    def using(self, connection: db.Database) -> Iterator[db.Database]:
        """Make a taken connection this thread's, then give it back."""
        try:
            with installed(connection):
                yield connection
        finally:
            self.give(connection)

    def _persist(self, connection: db.Database, work: Callable[..., T], *args: Any) -> T:
        waited = 0.0
        for attempt in itertools.count():
            try:
                return work(*args)
            except CONNECTION_ERRORS as error:
                if connection.in_atomic_block:
                    raise
                with suppress(Error):
                    connection.close()
                if waited >= self.patience:
                    raise
                if attempt % 20 == 1:
                    logger.warning("Waiting for the database: %s", error)
                time.sleep(pause := min(0.05 * attempt, 0.5))
                waited += pause
        raise AssertionError

    def shielded(self) -> AbstractContextManager[object]:
        """Around tools that are not atomic, so that their failed queries harm nothing else."""
        return nullcontext()

    def close(self) -> None:
        """Close the connections that nobody is using."""
        with suppress(queue.Empty):
            while True:
                self._tickets.get_nowait()
                self._idle.pop().close()


class OneConnection(Pool):
    """Lends a connection that already exists, with whatever transaction it is in."""

    patience = 2

    def __init__(self, connection: db.Database) -> None:
        self._connection = connection
        super().__init__(1)

    def _open(self) -> db.Database:
        self._connection.inc_thread_sharing()
        return self._connection

    def shielded(self) -> AbstractContextManager[object]:
        return _savepoint() if self._connection.in_atomic_block else nullcontext()

    def close(self) -> None:
        self._connection.dec_thread_sharing()


@contextmanager
def _savepoint() -> Iterator[None]:
    """Rolls back only if a query has failed. An exception alone undoes nothing, as in a worker."""
    block = ExitStack()
    block.enter_context(db.atomic())
    try:
        yield
    finally:
        # In a failed transaction the release fails too, and Django then rolls back.
        with suppress(InternalError):
            block.close()


@contextmanager
def installed(connection: db.Database) -> Iterator[None]:
    """Make a connection this thread's for a while."""
    alias = connection.alias
    previous, connections[alias] = connections[alias], connection
    try:
        yield
    finally:
        connections[alias] = previous


def was_disconnected(error: BaseException) -> bool:
    """Whether PostgreSQL or the network cut the connection, as against refusing a statement."""
    cause = error.__cause__
    if not isinstance(cause, psycopg.OperationalError | psycopg.InterfaceError):
        return False
    return cause.sqlstate is None or cause.sqlstate.startswith(("08", "57P"))


def _check(connection: db.Database) -> None:
    if not connection.in_atomic_block and not (connection.connection and connection.is_usable()):
        connection.close()
        connection.ensure_connection()


class Loan(LazyObject):  # type: ignore[type-arg]
    """Stands in for a thread's connection, and borrows a real one only on the first query."""

    def __init__(self, pool: Pool) -> None:
        super().__init__()
        self.__dict__.update(_pool=pool, _depth=0, _revoked=False, _lock=threading.Lock())

    def _setup(self) -> None:
        connection = None if self._revoked else self._pool.take_working()
        with self._lock:
            if connection and not self._revoked:
                self.__dict__.update(_wrapped=connection, _depth=len(connection.atomic_blocks))
                return
        if connection:
            self._pool.give(connection)
        raise InterfaceError("This call has timed out, and may no longer use the database.")

    def is_left_open(self) -> bool:
        """Whether the borrower began a transaction and has not ended it."""
        connection: Any = self._wrapped
        if connection is empty or connection.connection is None:
            return False
        if len(connection.atomic_blocks) > self._depth:
            return True
        return not connection.in_atomic_block and db.is_in_transaction(connection)

    def give_back(self, revoke: bool = False) -> None:
        """Revoking, from another thread, shuts a call that has timed out away from the database."""
        with self._lock:
            connection: Any = self._wrapped
            self.__dict__.update(_wrapped=empty, _revoked=revoke or self._revoked)
        if connection is empty:
            return
        with suppress(Exception):
            if revoke:
                raw = connection.connection
                raw.cancel_safe() if db.is_postgres(connection) else raw.interrupt()
        with suppress(Error), installed(connection), connection.wrap_database_errors:
            _roll_back(connection, self._depth)
        self._pool.give(connection)


def _roll_back(connection: Any, depth: int) -> None:
    """End what a borrower has begun, however it began it. `depth` blocks are the lender's."""
    while len(connection.atomic_blocks) > depth:
        connection.atomic_blocks[-1].__exit__(TimeoutError, None, None)
    if connection.connection and not connection.in_atomic_block:
        if db.is_in_transaction(connection):
            connection.connection.rollback()
        if not connection.autocommit:
            connection.set_autocommit(True)


@contextmanager
def lent(loan: Loan) -> Iterator[None]:
    """Make a loan the connection of a thread that has none of its own."""
    connections[db.alias()] = loan  # type: ignore[assignment]
    try:
        yield
    finally:
        loan.give_back()
        del connections[db.alias()]
        connections.close_all()
