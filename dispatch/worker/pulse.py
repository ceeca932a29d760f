"""A worker's heartbeat, which also reclaims the leases of workers whose own has stopped."""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Collection
from contextlib import ExitStack

from django.db import Error

from dispatch import clock, conf
from dispatch.queue import leases
from dispatch.queue.pools import Pool
from ledger import bus, db, sqlite

_FORGET_AFTER_MICROS = 3600 * 10**6

logger = logging.getLogger("noeta.worker")


class Pulse(threading.Thread):
    def __init__(self, holder: str, held: Callable[[], Collection[str]]) -> None:
        super().__init__(name="noeta-pulse", daemon=True)
        self._holder = holder
        self._held = held
        self._lease_seconds = conf.settings().lease_seconds
        self._interval = min(0.5, self._lease_seconds / 6)
        self._pool = Pool(1)
        self._pool.patience = 0
        self._done = threading.Event()
        self._started_at = clock.micros()
        self._calm_since = self._beaten_at = time.monotonic()

    def run(self) -> None:
        while True:
            try:
                self._pool.run(self._beat)
            except Error as error:
                logger.debug("The heartbeat failed: %s", error)
                self._calm_since = time.monotonic() + self._interval
            if self._done.wait(self._interval):
                return

    def finish(self) -> None:
        """Hand back the leases that are left, and leave the list of live workers."""
        self._done.set()
        self.join(2)
        try:
            if not self.is_alive():
                self._pool.run(self._leave)
        except Error as error:
            logger.warning("Leases are left to expire, since the database is away: %s", error)
        self._pool.close()

    def _beat(self) -> None:
        connection = db.current()
        with ExitStack() as stack:
            if not db.is_postgres(connection):
                stack.enter_context(sqlite.writers_turn(connection))
                stack.enter_context(db.atomic())
            held = self._held()
            self._report(len(held))
            if held:
                leases.heartbeat(self._holder, held)
            reclaimed = self._is_calm() and leases.requeue_stale()
        if reclaimed:
            logger.warning("Tasks reclaimed from a lost worker: %d", reclaimed)
            bus.publish(bus.READY)
        sqlite.checkpoint(connection)

    def _is_calm(self) -> bool:
        """Whatever held this heartbeat up held up others' too. They get time to renew."""
        now = time.monotonic()
        if now - self._beaten_at > self._lease_seconds / 2:
            self._calm_since = now
        self._beaten_at = now
        return now - self._calm_since > 1

    def _report(self, tasks: int) -> None:
        connection = db.current()
        db.query(
            connection,
            "INSERT INTO noeta_worker (id, host, pid, started_at, seen_at, tasks) "
            f"VALUES (?, ?, ?, ?, {db.now_sql(connection)}, ?) "
            "ON CONFLICT (id) DO UPDATE SET seen_at = excluded.seen_at, tasks = excluded.tasks",
            (self._holder, socket.gethostname(), os.getpid(), self._started_at, tasks),
        )

    def _leave(self) -> None:
        connection = db.current()
        with sqlite.writers_turn(connection):
            leases.hand_back(self._holder)
            gone = f"id = ? OR seen_at < {db.now_sql(connection)} - {_FORGET_AFTER_MICROS}"
            db.query(connection, f"DELETE FROM noeta_worker WHERE {gone}", (self._holder,))
        bus.publish(bus.READY)
