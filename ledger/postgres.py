"""Prepared statements on one psycopg connection."""

from collections.abc import Iterable, Sequence
from typing import Any

import psycopg
from psycopg.adapt import PyFormat, Transformer
from psycopg.errors import error_from_result
from psycopg.generators import execute
from psycopg.pq import ExecStatus, Format, PipelineStatus, TransactionStatus

Row = tuple[Any, ...]

_AUTO = [PyFormat.AUTO]
_BINARY, _NO_PIPELINE = int(Format.BINARY), int(PipelineStatus.OFF)
_ROWS, _DONE = int(ExecStatus.TUPLES_OK), int(ExecStatus.COMMAND_OK)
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
        connection, adapter = self.connection, self._adapter
        wire = connection.pgconn
        with connection.lock:
            values = adapter.dump_sequence(params, _AUTO * len(params))
            # psycopg's own record, since it drops its statements after a rollback.
            name = connection._prepared._names.get((sql, adapter.types or ()))
            begun = _IDLE if connection.autocommit else _IN_TRANSACTION
            if name and wire.transaction_status == begun and wire.pipeline_status == _NO_PIPELINE:
                wire.send_query_prepared(name, values, adapter.formats, _BINARY)
                result = connection.wait(execute(wire))[0]
                if result.status == _ROWS:
                    adapter.set_pgresult(result)
                    return adapter.load_rows(0, result.ntuples, tuple)
                if result.status == _DONE:
                    return []
                raise error_from_result(result, connection.info.encoding)
        self._cursor.execute(sql, params)
        return self._cursor.fetchall() if self._cursor.rownumber is not None else []

    def run_each(self, sql: bytes, each: Sequence[Sequence[Any]]) -> list[list[Row]]:
        self._cursor.executemany(sql, each, returning=True)
        return [result.fetchall() for result in self._cursor.results()]

    def run_many(self, sql: bytes, each: Iterable[Sequence[Any]]) -> None:
        self._cursor.executemany(sql, each)
