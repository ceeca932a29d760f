"""Raw statements behave alike before and after PostgreSQL has prepared them."""

import pytest
from django.db import DataError, IntegrityError, connection, transaction

from ledger import db
from ledger.fields import new_id
from ledger.models import Tombstone

pytestmark = pytest.mark.django_db(transaction=True)
on_postgres = pytest.mark.skipif(connection.vendor != "postgresql", reason="It needs a server.")

BURY = "INSERT INTO noeta_tombstone (id, head_seq, head_hash, purged_at) VALUES (?, 1, ?, 1)"


def bury(task_id=None):
    return db.query(db.current(), BURY, (task_id or new_id(), b"\0\xff"))


def test_they_roll_back_with_their_transaction_and_work_afterwards():
    for kept in range(1, 4):
        assert bury() == []
        with transaction.atomic():
            bury(), bury()
            transaction.set_rollback(True)
        assert Tombstone.objects.count() == kept
    assert db.query(db.current(), "SELECT DISTINCT head_hash FROM noeta_tombstone") == [
        (b"\0\xff",)
    ]


def test_their_errors_are_djangos():
    bury(task_id := new_id())
    for _ in range(4):
        with pytest.raises(IntegrityError):
            bury(task_id)


@on_postgres
def test_a_prepared_statement_skips_the_cursor_and_still_refuses_nul(monkeypatch):
    def echo(text):
        return db.query(db.current(), "SELECT ?::text", (text,))

    echo("warm"), echo("warm")
    monkeypatch.setattr(db.current().noeta_statements, "_cursor", None)
    assert echo("é") == [("é",)]
    with pytest.raises(DataError):
        echo("a\0b")


@on_postgres
@pytest.mark.parametrize("threshold", [0, None])
def test_statements_run_together_commit_together_and_leave_a_working_connection(threshold):
    connection.ensure_connection()
    connection.connection.prepare_threshold = threshold
    bury(taken := new_id())
    with pytest.raises(IntegrityError):
        db.query_together(connection, [(BURY, (each, b"")) for each in (new_id(), taken)])
    assert Tombstone.objects.count() == 1
    connection.connection.prepare_threshold = threshold
    for _ in range(2):
        found = db.query_together(connection, [("SELECT ?::text", (word,)) for word in "ab"])
        assert found == [[("a",)], [("b",)]]
    connection.close()
