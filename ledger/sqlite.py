"""What SQLite needs before several processes can safely share one file."""

import fcntl
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from ledger.db import Database

BUSY_SECONDS = 60
_WAL_LIMIT = 8 * 2**20


def file_of(db: Database) -> Path | None:
    """None for PostgreSQL, and for a database in memory."""
    if db.vendor != "sqlite" or db.is_in_memory_db():  # type: ignore[attr-defined]
        return None
    return Path(db.settings_dict["NAME"])


def configure(db: Database) -> None:
    """Give a new connection safe values for whatever the project has left unset."""
    options = db.settings_dict["OPTIONS"]
    if not options.get("transaction_mode"):
        # A deferred transaction fails at once, without waiting, if it must upgrade to write.
        db.transaction_mode = "IMMEDIATE"  # type: ignore[attr-defined]
    pragmas = {
        "busy_timeout": int(options.get("timeout", BUSY_SECONDS) * 1000),
        "journal_mode": "WAL",
        "synchronous": "FULL",
        "journal_size_limit": _WAL_LIMIT // 2,
        # Before 3.51.3, a checkpoint that races another connection's commit can corrupt the
        # file. `checkpoint` holds the write lock instead.
        "wal_autocheckpoint": 0,
    }
    for name, value in pragmas.items():
        if name not in options.get("init_command", "").lower():
            db.connection.execute(f"PRAGMA {name} = {value}")


@contextmanager
def write_lock(path: Path, seconds: float) -> Iterator[None]:
    """Raises sqlite3.OperationalError if another connection keeps the lock for `seconds`."""
    with closing(sqlite3.connect(path, timeout=seconds, isolation_level=None)) as holder:
        holder.execute("BEGIN IMMEDIATE")
        yield


def checkpoint(db: Database) -> None:
    """Fold a large write-ahead log into the database file, while nobody can commit."""
    # Its own transaction would hold the lock that this waits for.
    if not db.in_atomic_block and (path := file_of(db)):
        # A busy database is left for the next call.
        with suppress(FileNotFoundError, sqlite3.OperationalError):
            if Path(f"{path}-wal").stat().st_size > _WAL_LIMIT:
                with write_lock(path, 0.1), closing(sqlite3.connect(path)) as other:
                    other.execute("PRAGMA wal_checkpoint(PASSIVE)")


@contextmanager
def writers_turn(db: Database) -> Iterator[None]:
    """Queue workers' writes in the kernel. SQLite's own wait polls, and starves some writers."""
    path = file_of(db)
    if path is None or db.in_atomic_block:
        yield
        return
    with Path(f"{path}-turn").open("ab", buffering=0) as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        try:
            yield
        finally:
            # Closing is not enough if a tool has forked a child that shares the descriptor.
            fcntl.flock(turn, fcntl.LOCK_UN)


def is_blocked(path: Path) -> bool:
    """Whether a writer has gone without the lock, or without its turn, for a whole second."""
    give_up = time.monotonic() + 1
    with Path(f"{path}-turn").open("ab", buffering=0) as turn:
        while time.monotonic() < give_up:
            with suppress(BlockingIOError, sqlite3.OperationalError):
                fcntl.flock(turn, fcntl.LOCK_EX | fcntl.LOCK_NB)
                with write_lock(path, 0):
                    return False
            time.sleep(0.002)
    return True
