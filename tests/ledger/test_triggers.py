from contextlib import suppress

import pytest
from django.core.management import call_command
from django.db import IntegrityError, connection, transaction

from ledger import triggers
from ledger.models import Blob, Event
from tests.ledger.support import execute, new_journal, store, triggers_lifted

pytestmark = pytest.mark.django_db
SQLITE = connection.vendor == "sqlite"
TABLES = ["noeta_event", "noeta_blob"]


@pytest.fixture(autouse=True)
def stored():
    store(new_journal("x" * 5000))
    connection.check_constraints()
    return rows()


def rows():
    return [execute(f"SELECT * FROM {table}") for table in TABLES]


def assert_refused(change):
    before = rows()
    with pytest.raises(IntegrityError, match="append-only"), transaction.atomic():
        change()
    assert rows() == before


@pytest.mark.parametrize(
    "change",
    [
        lambda: Event.objects.update(actor="x"),
        lambda: Event.objects.get().save(),
        lambda: Event.objects.get().delete(),
        lambda: Event.objects.all().delete(),
        lambda: Blob.objects.update(data=b"x"),
        lambda: Blob.objects.all().delete(),
    ],
)
def test_the_orm_cannot_change_or_remove(change):
    assert_refused(change)


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("statement", ["UPDATE {} SET hash = hash", "DELETE FROM {}"])
def test_raw_sql_cannot_change_or_remove(table, statement):
    assert_refused(lambda: execute(statement.format(table)))


@pytest.mark.skipif(SQLITE, reason="SQLite has no TRUNCATE")
@pytest.mark.parametrize("table", TABLES)
def test_truncate_is_refused(table):
    assert_refused(lambda: execute(f"TRUNCATE {table} CASCADE"))


def test_an_upsert_is_refused():
    insert = "INSERT INTO noeta_event SELECT * FROM noeta_event WHERE TRUE"
    assert_refused(
        lambda: execute(f"{insert} ON CONFLICT (task_id, seq) DO UPDATE SET actor = 'x'")
    )


@pytest.mark.skipif(not SQLITE, reason="Only SQLite has INSERT OR REPLACE")
def test_insert_or_replace_replaces_nothing(stored):
    assert_refused(lambda: execute("INSERT OR REPLACE INTO noeta_event SELECT * FROM noeta_event"))
    execute(
        "INSERT OR REPLACE INTO noeta_blob (hash, size, data) SELECT hash, 1, 'x' FROM noeta_blob"
    )
    assert rows() == stored


def test_the_exemption_allows_only_deletes_and_ends_with_its_block():
    with suppress(ZeroDivisionError), triggers.deletes_allowed(connection):
        execute("DELETE FROM noeta_event")
        raise ZeroDivisionError
    assert_refused(Event.objects.all().delete)

    with triggers.deletes_allowed(connection):
        assert_refused(lambda: Event.objects.update(actor="x"))
        execute("DELETE FROM noeta_event")
    assert not Event.objects.exists()
    assert_refused(Blob.objects.all().delete)


@pytest.mark.django_db(transaction=True)
def test_other_connections_never_see_the_exemption():
    other = connection.copy()
    with triggers.deletes_allowed(connection):
        assert triggers.missing(other) == []
        if not SQLITE:
            with pytest.raises(IntegrityError):
                other.cursor().execute("DELETE FROM noeta_event")
    other.close()


@pytest.mark.django_db(transaction=True)
def test_the_flush_of_a_transaction_test_case_works_and_keeps_the_guard():
    call_command("flush", interactive=False, verbosity=0)
    assert rows() == [[], []]
    store(new_journal())
    assert_refused(Event.objects.all().delete)


@pytest.mark.django_db(transaction=True)
def test_migrate_puts_lost_triggers_back():
    with triggers_lifted():
        assert triggers.missing(connection)
        call_command("migrate", verbosity=0)
        assert triggers.missing(connection) == []
