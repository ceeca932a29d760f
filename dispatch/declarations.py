"""Checks on what an `agents.py` declares, so that a slip shows at import and not in a task."""

import functools
import inspect
import re
from collections.abc import Iterable
from typing import Any

from asgiref.sync import iscoroutinefunction
from django.core.exceptions import ImproperlyConfigured
from django.utils.functional import Promise

MAX_SECONDS = 10 * 366 * 86_400


def name_of(function: object) -> str:
    if isinstance(function, functools.partial):
        return name_of(function.func)
    return str(getattr(function, "__name__", type(function).__name__))


def is_async(function: Any) -> bool:
    return iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def text(what: str, value: object) -> str:
    """A lazy translation is settled now, since a task's log must not vary by language."""
    if not isinstance(value, str | Promise):
        raise ImproperlyConfigured(f"{what} must be text, not {value!r}.")
    return str(value)


def items(what: str, value: Any) -> tuple[Any, ...]:
    if isinstance(value, str) or not isinstance(value, Iterable):
        raise ImproperlyConfigured(f"{what} must be a list.")
    return tuple(value)


def require_sync(what: str, function: object) -> None:
    if not callable(function):
        raise ImproperlyConfigured(f"{what} must be a function, not {function!r}.")
    if is_async(function):
        raise ImproperlyConfigured(f"{what} cannot be async.")


def require_seconds(what: str, value: object) -> None:
    if value is not None and not (isinstance(value, int | float) and 0 < value <= MAX_SECONDS):
        raise ImproperlyConfigured(
            f"{what} must be a number of seconds, above zero and up to ten years, not {value!r}."
        )


def is_permission(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"\w+\.\S.*", value))


def require_approver(by: object) -> None:
    if by != "owner" and not is_permission(by):
        raise ImproperlyConfigured(
            f'An approval is by "owner" or by a permission, "app.codename", not {by!r}.'
        )
