"""Columns that read and write alike on both databases, through the ORM or raw SQL."""

import os
import time
import uuid
from datetime import datetime
from typing import TYPE_CHECKING, Any

from django.core.exceptions import ValidationError
from django.db import models
from django.db.backends.base.base import BaseDatabaseWrapper

from ledger.canonical import from_micros, to_micros

if TYPE_CHECKING:
    _Field = models.Field[Any, Any]
else:
    _Field = models.Field


def new_id() -> str:
    """A version 7 UUID. These sort by time, which keeps indexes compact."""
    millis, nanos = divmod(time.time_ns(), 1_000_000)
    noise = int.from_bytes(os.urandom(8)) >> 2
    value = millis << 80 | 7 << 76 | (nanos * 4096 // 1_000_000) << 64 | 2 << 62 | noise
    text = f"{value:032x}"
    return f"{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:]}"


def parse_id(value: object) -> str:
    """Raises ValueError."""
    return str(uuid.UUID(str(value)))


class IdField(_Field):
    """A UUID that is a dashed string in Python and on SQLite."""

    empty_strings_allowed = False

    def db_type(self, connection: BaseDatabaseWrapper) -> str:
        return "uuid" if connection.vendor == "postgresql" else "char(36)"

    def to_python(self, value: Any) -> str | None:
        try:
            return None if value is None else parse_id(value)
        except ValueError:
            raise ValidationError("This is not a UUID.", code="invalid") from None

    def get_prep_value(self, value: Any) -> str | None:
        return self.to_python(value)

    def from_db_value(self, value: Any, *context: Any) -> str | None:
        return None if value is None else str(value)


class InstantField(_Field):
    """An aware datetime, stored as microseconds since 1970 whatever the time zone settings."""

    empty_strings_allowed = False

    def db_type(self, connection: BaseDatabaseWrapper) -> str:
        return "bigint"

    def to_python(self, value: Any) -> datetime | None:
        return value if value is None or isinstance(value, datetime) else from_micros(int(value))

    def get_prep_value(self, value: Any) -> int | None:
        if isinstance(value, datetime):
            return to_micros(value)
        return None if value is None else int(value)

    def from_db_value(self, value: Any, *context: Any) -> datetime | None:
        return self.to_python(value)
