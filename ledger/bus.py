"""Hints between processes: that work is ready, that a stream has grown, or draft text.

Nothing here is durable. Every listener also polls, so a lost hint costs only time. PostgreSQL
carries hints by NOTIFY; beside SQLite, each listener has a datagram socket in a private folder.
"""

import hashlib
import logging
import os
import selectors
import socket
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psycopg
from django.db import Error, connections

from ledger import db, sqlite
from ledger.scratch import private_folder

# The text is empty.
READY = "noeta_ready"
# The text is task ids, separated by spaces.
COMMITTED = "noeta_committed"
# The text is a JSON list of Delta.
DELTAS = "noeta_deltas"
MAX_TEXT_BYTES = 7900

logger = logging.getLogger("noeta.ledger")


class Delta(NamedTuple):
    """A piece of a reply that is still being written. It is never stored."""

    task_id: str
    # The ContextPlanComposed event being answered. A new seq replaces the draft.
    seq: int
    thinking: bool
    # Characters of this kind that came before, so that a reader can tell if it missed some.
    offset: int
    text: str


def publish(channel: str, text: str = "") -> None:
    """Call this after the commit: NOTIFY inside a transaction serialises the server's commits."""
    connection = db.current()
    with suppress(Error, OSError):
        if db.is_postgres(connection):
            db.query(connection, "SELECT FROM pg_notify(?, ?)", (channel, text))
        elif folder := _folder(connection):
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.setblocking(False)
                sender.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**20)
                for name in os.listdir(folder):  # noqa: PTH208 (twice as fast as iterdir)
                    if channel in name:
                        _send(sender, folder / name, text.encode())


def _send(sender: socket.socket, address: Path, data: bytes) -> None:
    try:
        sender.sendto(data, str(address))
    except ConnectionRefusedError:
        address.unlink(missing_ok=True)
    except OSError:
        pass


def _folder(connection: db.Database) -> Path | None:
    """Not beside the database, whose path may be too long for a socket's address."""
    path = sqlite.file_of(connection)
    if path is None:
        return None
    return private_folder(hashlib.sha256(bytes(path.resolve())).hexdigest()[:12])


class Listener:
    """Receives hints on one thread, and reconnects by itself. Any thread may `interrupt` it."""

    def __init__(self, *channels: str) -> None:
        self._channels = channels
        self._selector = selectors.DefaultSelector()
        self._alarm, self._bell = socket.socketpair()
        self._bell.setblocking(False)
        self._selector.register(self._alarm, selectors.EVENT_READ)
        self._postgres: psycopg.Connection | None = None
        self._sockets: dict[socket.socket, str] = {}
        self._retry_at = 0.0
        self._connect()

    def receive(self, timeout: float) -> Sequence[tuple[str, str]]:
        """Wait for hints, and return each one's channel and text."""
        if not (self._postgres or self._sockets) and time.monotonic() > self._retry_at:
            self._connect()
        hints: list[tuple[str, str]] = []
        try:
            for key, _ in self._selector.select(timeout):
                if key.fileobj is self._alarm:
                    self._alarm.recv(4096)
                elif isinstance(key.fileobj, socket.socket):
                    with suppress(BlockingIOError):
                        while True:
                            hints.append((key.data, key.fileobj.recv(2**16).decode()))
                elif self._postgres:
                    self._postgres.pgconn.consume_input()
                    while notice := self._postgres.pgconn.notifies():
                        hints.append((notice.relname.decode(), notice.extra.decode()))
        except psycopg.Error:
            self._disconnect()
        return hints

    def interrupt(self) -> None:
        with suppress(OSError):
            self._bell.send(b".")

    def close(self) -> None:
        self._disconnect()
        for resource in (self._selector, self._alarm, self._bell):
            resource.close()

    def _connect(self) -> None:
        self._retry_at = time.monotonic() + 1
        template = connections.create_connection(db.alias())
        try:
            if db.is_postgres(template):
                self._postgres = psycopg.connect(
                    **template.get_connection_params(), autocommit=True
                )
                for channel in self._channels:
                    self._postgres.execute(f"LISTEN {channel}")
                self._selector.register(self._postgres.fileno(), selectors.EVENT_READ)
            elif folder := _folder(template):
                for channel in self._channels:
                    receiver = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
                    self._sockets[receiver] = str(folder / f"{channel}.{uuid.uuid4().hex[:8]}")
                    receiver.setblocking(False)
                    receiver.bind(self._sockets[receiver])
                    self._selector.register(receiver, selectors.EVENT_READ, channel)
        except (psycopg.Error, OSError) as error:
            logger.debug("Polling until hints can be received: %s", error)
            self._disconnect()

    def _disconnect(self) -> None:
        for key in list(self._selector.get_map().values()):
            if key.fileobj is not self._alarm:
                self._selector.unregister(key.fileobj)
        if self._postgres:
            self._postgres.close()
        for receiver, address in self._sockets.items():
            receiver.close()
            Path(address).unlink(missing_ok=True)
        self._postgres, self._sockets = None, {}
