import sqlite3
from pathlib import Path

import pytest
from django.core.signals import request_finished
from django.db import connection

from ledger import sqlite
from ledger.models import Blob
from tests.ledger.support import execute, new_journal, store

pytestmark = [
    pytest.mark.skipif(connection.vendor != "sqlite", reason="It is about SQLite"),
    pytest.mark.django_db(transaction=True),
]


def write(mebibytes, filler):
    journal = new_journal()
    journal.store(filler.encode() * mebibytes * 2**20, "text/plain")
    store(journal)


def checkpointed_blobs():
    """Reads the main file alone, without its write-ahead log."""
    other = sqlite3.connect(f"file:{sqlite.file_of(connection)}?immutable=1", uri=True)
    try:
        return other.execute("SELECT count(*) FROM noeta_blob").fetchone()[0]
    finally:
        other.close()


def wal_size():
    return Path(f"{sqlite.file_of(connection)}-wal").stat().st_size


@pytest.fixture(autouse=True)
def _empty_wal():
    execute("PRAGMA wal_checkpoint(TRUNCATE)")


def test_connections_are_durable_and_never_checkpoint_by_themselves():
    names = ("journal_mode", "synchronous", "wal_autocheckpoint")
    assert [execute(f"PRAGMA {name}")[0][0] for name in names] == ["wal", 2, 0]
    assert connection.transaction_mode == "IMMEDIATE"


def test_a_projects_own_options_are_respected():
    other = connection.copy()
    other.settings_dict["OPTIONS"] = {"timeout": 3, "init_command": "PRAGMA synchronous=NORMAL"}
    with other.cursor() as cursor:
        found = [cursor.execute(f"PRAGMA {n}").fetchone() for n in ("busy_timeout", "synchronous")]
    other.close()
    assert found == [(3000,), (1,)]


def test_a_large_log_is_checkpointed_and_shrinks():
    write(1, "a")
    sqlite.checkpoint(connection)
    assert checkpointed_blobs() == 0

    write(9, "b")
    sqlite.checkpoint(connection)
    assert checkpointed_blobs() == 2
    store(new_journal())
    assert wal_size() <= 4 * 2**20


def test_no_checkpoint_runs_while_another_connection_could_commit():
    write(9, "a")
    with sqlite.write_lock(sqlite.file_of(connection), 1):
        sqlite.checkpoint(connection)
    assert checkpointed_blobs() == 0
    assert Blob.objects.count() == 1


def test_a_web_request_checkpoints_when_no_worker_does():
    write(9, "a")
    # Closing the last connection would checkpoint too.
    other = connection.copy()
    other.cursor().execute("SELECT 1 FROM noeta_blob")
    request_finished.send(None)
    assert checkpointed_blobs() == 1
    other.close()
