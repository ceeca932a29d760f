"""Keyset paging, newest first, with no count and no offset that grows with the table."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from django.core.exceptions import ValidationError
from django.db.models import Model, Q, QuerySet

PAGE_SIZE = 50


class Page(NamedTuple):
    rows: list[Any]
    # Where the next page starts, if there is one.
    cursor: str | None
    # Set when the page is short only because its search ran out of reach.
    searched: int | None = None


class Keyset:
    def __init__(self, model: type[Model], *keys: str) -> None:
        self._keys = keys
        self._fields: list[Any] = [model._meta.get_field(key) for key in keys]

    def parse(self, cursor: str) -> Q:
        """The rows that come after a cursor. Raises ValidationError."""
        try:
            parts = zip(self._fields, cursor.split("~"), strict=False)
            values = [field.to_python(part) for field, part in parts]
        except (ValueError, OverflowError, ValidationError):
            raise ValidationError("This is not a position in the list.") from None
        *leading, (key, value) = zip(self._keys, values, strict=False)
        beyond = Q(**{f"{key}__lt": value})
        for key, value in reversed(leading):
            beyond = Q(**{f"{key}__lte": value}) & (Q(**{f"{key}__lt": value}) | beyond)
        return beyond

    def page(
        self, rows: QuerySet[Any], scanned: Q, reach: int, load: Callable[[Any], list[Any]]
    ) -> Page:
        """Looks for `scanned`, which no index serves, in at most `reach` of the rows."""
        lead = self._keys[0]
        rows = rows.order_by(*[f"-{key}" for key in self._keys])
        edge = None
        if scanned:
            keys = rows.order_by(f"-{lead}").values_list(lead, flat=True)
            edge = next(iter(keys[reach - 1 : reach]), None)
        if edge is not None:
            rows = rows.filter(**{f"{lead}__gte": edge})
        found = load(rows.filter(scanned)[: PAGE_SIZE + 1])
        if len(found) > PAGE_SIZE:
            last = found[PAGE_SIZE - 1]
            return Page(found[:PAGE_SIZE], self._cursor([getattr(last, k) for k in self._keys]))
        return Page(found, None) if edge is None else Page(found, self._cursor([edge]), reach)

    def _cursor(self, values: Sequence[Any]) -> str:
        parts = zip(self._fields, values, strict=False)
        return "~".join(str(field.get_prep_value(value)) for field, value in parts)
