"""Turning Python values into the JSON and text that the log holds."""

import json
from collections import UserString
from collections.abc import Iterator, Mapping, Sequence, Set, ValuesView
from pathlib import PurePath
from typing import Any

import msgspec
from django.db.models import QuerySet
from django.utils.functional import Promise

from ledger.canonical import clean_text, parse_json

_strict_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode


def _simplify(value: Any) -> Any:
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, Promise | PurePath | UserString):
        return str(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, QuerySet | Sequence | Set | ValuesView | Iterator):
        return list(value)
    if hasattr(type(value), "model_dump"):
        return value.model_dump(mode="json")
    if hasattr(type(value), "__pydantic_serializer__"):
        return value.__pydantic_serializer__.to_python(value, mode="json")
    # A model instance ends here, so that no field is shown unless a tool names it.
    raise TypeError(f"a {type(value).__name__} has no JSON form")


def to_text(value: Any) -> str:
    """A string as it is, and anything else as JSON. Raises TypeError, ValueError."""
    if type(value) is not str:
        value = _builtins(value)
    return clean_text(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def to_json(value: Any) -> str:
    return clean_text(_strict_json(_builtins(value)))


def to_plain(value: Any) -> Any:
    """The value as a replay will see it."""
    return parse_json(to_json(value))


def _builtins(value: Any) -> Any:
    try:
        return msgspec.to_builtins(value, enc_hook=_simplify)
    except RecursionError:
        raise ValueError("the value is nested too deeply") from None
