"""Group commit: appends that arrive while one is in flight share the next transaction."""

import logging
import threading
from operator import attrgetter

from dispatch.queue.pools import Pool, installed
from ledger import db, sql, sqlite
from ledger.sql import Append

# After this, a waiting append stops queueing behind a group that may be stuck on a lock.
_PATIENCE_SECONDS = 1
_STREAM = attrgetter("append.batch.task_id")

logger = logging.getLogger("noeta.worker")


class _Member:
    __slots__ = ("append", "leads", "row", "turn")

    def __init__(self, append: Append) -> None:
        self.append = append
        self.leads = False
        self.row: db.Row | None = None
        self.turn = threading.Lock()
        self.turn.acquire()


class GroupCommit:
    """No thread of its own: the first to arrive writes for all, then passes that duty on."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._lock = threading.Lock()
        self._waiting: list[_Member] = []
        self._busy = False

    def append(self, append: Append) -> db.Row | None:
        """None unless it is known to have committed. The caller then tries on its own."""
        if not append.is_whole and db.is_postgres(db.dialect()):
            return None
        me = _Member(append)
        with self._lock:
            self._waiting.append(me)
            me.leads, self._busy = not self._busy, True
            first = me.leads
        if not first and not me.turn.acquire(timeout=_PATIENCE_SECONDS):
            with self._lock:
                if me in self._waiting and not me.leads:
                    self._waiting.remove(me)
                    return None
            me.turn.acquire()
        if me.leads:
            self._write_all()
        return me.row

    def _write_all(self) -> None:
        connection = self._pool.take()
        with self._lock:
            group, self._waiting = self._waiting, []
        group.sort(key=_STREAM)
        try:
            rows = self._commit(connection, [member.append for member in group])
            for member, row in zip(group, rows, strict=True):
                member.row = row
        except Exception as error:
            logger.debug("A group commit failed, so its members go alone: %s", error)
        finally:
            self._pool.give(connection)
            with self._lock:
                self._busy = bool(self._waiting)
                if self._waiting:
                    self._waiting[0].leads = True
                    self._waiting[0].turn.release()
            for member in group:
                if not member.leads:
                    member.turn.release()

    def _commit(self, connection: db.Database, appends: list[Append]) -> list[db.Row | None]:
        if db.is_postgres(connection):
            return sql.append_all(connection, appends)
        with installed(connection), sqlite.writers_turn(connection), db.atomic():
            return sql.append_all(connection, appends)
