from typing import Any

from django.apps import AppConfig
from django.core.signals import request_finished
from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.db.models.signals import post_migrate

SUPPORTED_VENDORS = ("sqlite", "postgresql")


class LedgerConfig(AppConfig):
    name = "ledger"
    label = "noeta_ledger"
    verbose_name = "Noeta ledger"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        connection_created.connect(_prepare_connection)
        post_migrate.connect(_install_triggers, sender=self)
        request_finished.connect(_checkpoint)


def _prepare_connection(connection: BaseDatabaseWrapper, **kwargs: Any) -> None:
    from ledger import db, sqlite, triggers

    if connection.vendor in SUPPORTED_VENDORS:
        triggers.allow_flush(connection)
    if connection.vendor == "sqlite" and connection.alias == db.alias():
        sqlite.configure(connection)


def _install_triggers(using: str, **kwargs: Any) -> None:
    from ledger import triggers

    connection = connections[using]
    if (
        connection.vendor in SUPPORTED_VENDORS
        and "noeta_event" in connection.introspection.table_names()
    ):
        triggers.install(connection)


def _checkpoint(**kwargs: Any) -> None:
    from ledger import db, sqlite

    sqlite.checkpoint(db.current())
