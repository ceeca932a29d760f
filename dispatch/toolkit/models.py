"""A read-only search over one Django model."""

from collections.abc import Callable, Sequence
from dataclasses import make_dataclass
from datetime import datetime
from typing import Any, Literal

from django.conf import settings
from django.core.exceptions import FieldDoesNotExist, ImproperlyConfigured
from django.db import models
from django.db.models import Q
from django.utils import timezone

from dispatch.context import ToolContext
from dispatch.tools import Tool, ToolError, tool

Operator = Literal["eq", "ne", "lt", "lte", "gt", "gte", "contains"]
Value = str | int | float | bool | None

_MAX_TERMS = 20
_MAX_CHARS = 1000
_MAX_OFFSET = 1_000_000
_TEXT = (models.CharField, models.TextField)
_OPAQUE = (models.JSONField, models.BinaryField)
_ARGUMENTS = """Args:
    text: Words that must each be in some text field, in any case.
    where: Conditions that must all hold.
    order_by: A field. A leading - means descending.
    offset: Rows to skip. Pass next_offset to get the next page.
"""


def model_tool(
    model: type[models.Model],
    *,
    fields: Sequence[str],
    queryset: Callable[[ToolContext], Any],
    name: str | None = None,
    description: str | None = None,
    page_size: int = 20,
) -> Tool:
    """A tool that searches the rows of `queryset(ctx)`.

    The model can see, filter and order by `fields` and nothing else. A field may follow foreign
    keys, as in "customer__name".
    """
    if isinstance(fields, str) or not fields or page_size < 1:
        raise ImproperlyConfigured(
            f"model_tool({model.__name__}) needs a list of fields and a page_size of at least 1."
        )
    if not callable(queryset):
        raise ImproperlyConfigured(
            f"model_tool({model.__name__}): queryset is a function, as in `lambda ctx: ...`."
        )
    columns = {path: _Column(model, path) for path in fields}
    names = tuple(path for path, column in columns.items() if not isinstance(column.field, _OPAQUE))
    if not names:
        raise ImproperlyConfigured(f"model_tool({model.__name__}) needs a field to search by.")
    parts = [("field", Literal[names]), ("op", Operator), ("value", Value)]
    condition = make_dataclass("Condition", parts)
    condition.__doc__ = "Dates and times are ISO 8601. Only eq and ne take null."
    ordering = Literal[(*names, *(f"-{path}" for path in names))]  # type: ignore[valid-type]

    def search(
        ctx: ToolContext,
        text: str = "",
        where: Sequence[condition] = (),  # type: ignore[valid-type]
        order_by: ordering | None = None,  # type: ignore[valid-type]
        offset: int = 0,
    ) -> dict[str, Any]:
        words: list[str] = text.split()
        terms: Sequence[Any] = where
        if len(words) + len(terms) > _MAX_TERMS or not 0 <= offset <= _MAX_OFFSET:
            raise ToolError(
                f"Use at most {_MAX_TERMS} words and conditions, "
                f"and an offset from 0 to {_MAX_OFFSET}."
            )
        rows = queryset(ctx).all()
        for word in words:
            rows = rows.filter(_anywhere(list(columns.values()), word))
        for term in terms:
            rows = rows.filter(columns[term.field].matching(term.op, term.value))
        # The primary key breaks ties, so that pages neither overlap nor leave gaps.
        if order_by:
            _, sign, path = str(order_by).rpartition("-")
            rows = rows.order_by(sign + columns[path].lookup, "pk")
        else:
            rows = rows.order_by(*(rows.query.order_by or model._meta.ordering or ()), "pk")
        end = offset + page_size
        page = list(rows.values(*columns)[offset : end + 1])
        return {"rows": page[:page_size], "next_offset": end if len(page) > page_size else None}

    about = description or f"Search {model._meta.verbose_name_plural}."
    listed = ", ".join(column.label for column in columns.values())
    search.__doc__ = f"{about} Fields: {listed}.\n\n{_ARGUMENTS}"
    return tool(effect="read", name=name or f"search_{model._meta.model_name}")(search)


class _Column:
    def __init__(self, model: type[models.Model], path: str) -> None:
        problem = f"model_tool({model.__name__}): {path} must lead to one column of one row."
        self.path = self.lookup = path
        reached: Any = model
        for part in path.split("__"):
            try:
                self.field: Any = reached._meta.get_field(part)
            except (FieldDoesNotExist, AttributeError):
                raise ImproperlyConfigured(problem) from None
            if self.field.many_to_many or not self.field.concrete:
                raise ImproperlyConfigured(problem)
            reached = self.field.related_model
        while self.field.is_relation:
            # By its name alone, a key would sort by the other model's own, hidden, ordering.
            self.field = self.field.target_field
            self.lookup += f"__{self.field.name}"

    @property
    def label(self) -> str:
        choices = "|".join(str(value) for value, _ in self.field.flatchoices[:30])
        kind = self.field.get_internal_type().removesuffix("Field").lower()
        return f"{self.path} ({choices or kind})"

    def matching(self, op: Operator, value: Value) -> Q:
        if op == "ne":
            return ~self.matching("eq", value)
        if value is None:
            if op != "eq":
                raise ToolError("Only eq and ne take null.")
            return Q((f"{self.lookup}__isnull", True))
        if op == "contains":
            if not isinstance(self.field, _TEXT):
                raise ToolError(f"{self.path} is not text, so it cannot take contains.")
            return Q((f"{self.lookup}__icontains", _checked(str(value))))
        return Q((f"{self.lookup}__{'exact' if op == 'eq' else op}", self._parsed(value)))

    def _parsed(self, value: Value) -> Any:
        """Through text, so that 9.99 is exact and 1.5 is no integer. Raises ValidationError."""
        text = _checked(str(value))
        # Django knows "True" but not "true".
        is_boolean = isinstance(self.field, models.BooleanField)
        parsed = self.field.to_python(text.capitalize() if is_boolean else text)
        if isinstance(parsed, datetime) and timezone.is_aware(parsed) != settings.USE_TZ:
            return timezone.make_aware(parsed) if settings.USE_TZ else timezone.make_naive(parsed)
        return parsed


def _anywhere(columns: Sequence[_Column], word: str) -> Q:
    found = [c.matching("contains", word) for c in columns if isinstance(c.field, _TEXT)]
    if not found:
        raise ToolError("There is no text field to search. Use where.")
    return Q(*found, _connector=Q.OR)


def _checked(text: str) -> str:
    if "\0" in text or len(text) > _MAX_CHARS:
        raise ToolError(f"A value may have at most {_MAX_CHARS} characters, and no NUL.")
    return text
