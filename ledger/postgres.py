"""Prepared statements on one psycopg connection."""

from collections.abc import Iterable, Sequence
from typing import Any

import psycopg
from psycopg.adapt import PyFormat, Transformer
from psycopg.errors import error_from_result
from psycopg.generators import execute, fetch_many, send
from psycopg.pq import ExecStatus, Format, PipelineStatus, TransactionStatus
from psycopg.pq.abc import PGresult

Row = tuple[Any, ...]

_AUTO = [PyFormat.AUTO]
_BINARY, _NO_PIPELINE = int(Format.BINARY), int(PipelineStatus.OFF)
_ROWS, _DONE = int(ExecStatus.TUPLES_OK), (ExecStatus.COMMAND_OK, ExecStatus.PIPELINE_SYNC)
_IDLE, _IN_TRANSACTION = int(TransactionStatus.IDLE), int(TransactionStatus.INTRANS)


class Statements:
    """psycopg prepares a statement only where the database's OPTIONS set a prepare_threshold.

    Once it has, the statement goes straight to libpq: a cursor's bookkeeping costs a sixth of
    a turn's time in Python.
    """

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self.connection = connection
        self._cursor = psycopg.RawCursor(connection)
        self._cursor.format = Format.BINARY
        self._adapter = Transformer(connection)

    def run(self, sql: bytes, params: Sequence[Any]) -> list[Row]:
        connection, wire = self.connection, self.connection.pgconn
        with connection.lock:
            name, values, _, formats = self._bind(sql, params)
            begun = _IDLE if connection.autocommit else _IN_TRANSACTION
            if name and wire.transaction_status == begun and wire.pipeline_status == _NO_PIPELINE:
                wire.send_query_prepared(name, values, formats, _BINARY)
                return self._rows(connection.wait(execute(wire))[0])
        self._cursor.execute(sql, params)
        return self._cursor.fetchall() if self._cursor.rownumber is not None else []

    def run_together(self, statements: Sequence[tuple[bytes, Sequence[Any]]]) -> list[list[Row]]:
        """In one round trip and one commit. After an error, the connection must be closed.

        A cursor's pipeline would make a system call, and wake the server, for each statement.
        """
        connection, wire = self.connection, self.connection.pgconn
        bound = [self._bind(sql, params) for sql, params in statements]
        if connection.prepare_threshold is not None and not all(name for name, *_ in bound):
            return [self.run(sql, params) for sql, params in statements]
        with connection.lock:
            wire.enter_pipeline_mode()
            for (sql, _), (name, values, types, formats) in zip(statements, bound, strict=True):
                if name:
                    wire.send_query_prepared(name, values, formats, _BINARY)
                else:
                    wire.send_query_params(sql, values, types, formats, _BINARY)
            wire.pipeline_sync()
            connection.wait(send(wire))
            found = [self._rows(connection.wait(fetch_many(wire))[0]) for _ in statements]
            # The commit's own result, where a deferred constraint fails.
            self._rows(connection.wait(fetch_many(wire))[0])
            wire.exit_pipeline_mode()
        return found

    def run_many(self, sql: bytes, each: Iterable[Sequence[Any]]) -> None:
        self._cursor.executemany(sql, each)

    def _bind(self, sql: bytes, params: Sequence[Any]) -> tuple[bytes | None, Any, Any, Any]:
        """The statement's name if it is prepared, and its parameters' values, types and formats."""
        adapter = self._adapter
        values = adapter.dump_sequence(params, _AUTO * len(params))
        types = adapter.types or ()
        # psycopg's own record, since it drops its statements after a rollback.
        return self.connection._prepared._names.get((sql, types)), values, types, adapter.formats

    def _rows(self, result: PGresult) -> list[Row]:
        if result.status == _ROWS:
            self._adapter.set_pgresult(result)
            return self._adapter.load_rows(0, result.ntuples, tuple)
        if result.status in _DONE:
            return []
        raise error_from_result(result, self.connection.info.encoding)
