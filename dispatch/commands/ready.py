"""Whether the log's database has its tables."""

from django.core.management.base import CommandError
from django.db.migrations.executor import MigrationExecutor

from ledger import db


def needs_migrations() -> bool:
    executor = MigrationExecutor(db.current())
    return bool(executor.migration_plan(executor.loader.graph.leaf_nodes()))


def require_migrations() -> None:
    if needs_migrations():
        raise CommandError("The database is not up to date. Run `manage.py migrate` first.")
