"""Database triggers that refuse to change or remove events and blobs."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import transaction

from ledger.db import Database, is_postgres

_KEYS = {"noeta_event": "task_id = NEW.task_id AND seq = NEW.seq", "noeta_blob": "hash = NEW.hash"}
_REFUSAL = "The Noeta log is append-only."
_POSTGRES_FUNCTION = f"""
    CREATE OR REPLACE FUNCTION noeta_append_only() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        IF TG_OP <> 'UPDATE' AND current_setting('noeta.deleting', true) = 'on' THEN
            RETURN OLD;
        END IF;
        RAISE integrity_constraint_violation USING MESSAGE = '{_REFUSAL}';
    END $$"""


def _definitions(db: Database) -> dict[str, str]:
    triggers = {}
    for table, key in _KEYS.items():
        if is_postgres(db):
            action = "EXECUTE FUNCTION noeta_append_only()"
            triggers[f"{table}_rows"] = f"BEFORE UPDATE OR DELETE ON {table} FOR EACH ROW {action}"
            triggers[f"{table}_truncate"] = f"BEFORE TRUNCATE ON {table} {action}"
            continue
        refuse = f"BEGIN SELECT RAISE(ABORT, '{_REFUSAL}'); END"
        triggers[f"{table}_update"] = f"BEFORE UPDATE ON {table} {refuse}"
        triggers[f"{table}_delete"] = f"BEFORE DELETE ON {table} {refuse}"
        # INSERT OR REPLACE deletes without firing a trigger. Storing a blob twice is normal.
        taken = f"WHEN EXISTS (SELECT 1 FROM {table} WHERE {key})"
        action = refuse if table == "noeta_event" else "BEGIN SELECT RAISE(IGNORE); END"
        triggers[f"{table}_replace"] = f"BEFORE INSERT ON {table} {taken} {action}"
    return triggers


def missing(db: Database) -> list[str]:
    """The names of the triggers that are absent or switched off."""
    with db.cursor() as cursor:
        cursor.execute(
            "SELECT tgname FROM pg_trigger WHERE tgenabled <> 'D' AND pg_table_is_visible(tgrelid)"
            if is_postgres(db)
            else "SELECT name FROM sqlite_master WHERE type = 'trigger'"
        )
        return sorted(_definitions(db).keys() - {name for (name,) in cursor.fetchall()})


def install(db: Database) -> None:
    """Runs after every migration, since SQLite drops a table's triggers when it rebuilds it."""
    definitions = _definitions(db)
    with db.cursor() as cursor:
        for name in missing(db):
            if is_postgres(db):
                cursor.execute(_POSTGRES_FUNCTION)
            replace = "OR REPLACE " if is_postgres(db) else ""
            cursor.execute(f"CREATE {replace}TRIGGER {name} {definitions[name]}")


@contextmanager
def deletes_allowed(db: Database) -> Iterator[None]:
    """A transaction that may delete. Other connections never see the exemption."""
    with transaction.atomic(using=db.alias), db.cursor() as cursor:
        if is_postgres(db):
            cursor.execute("SET LOCAL noeta.deleting = 'on'")
            yield
            cursor.execute("SET LOCAL noeta.deleting = 'off'")
        else:
            for table in _KEYS:
                cursor.execute(f"DROP TRIGGER IF EXISTS {table}_delete")
            yield
            install(db)


def allow_flush(db: Database) -> None:
    """Let `flush`, which a project's TransactionTestCase runs, empty these tables too."""
    flush = type(db.ops).execute_sql_flush

    @functools.wraps(flush)
    def flush_all(statements: list[str], *args: Any) -> None:
        if any(table in statement for statement in statements for table in _KEYS):
            with deletes_allowed(db):
                flush(db.ops, statements, *args)
        else:
            flush(db.ops, statements, *args)

    db.ops.execute_sql_flush = flush_all  # type: ignore[method-assign,assignment]
