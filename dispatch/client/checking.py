"""Limits on what callers send, checked before anything is stored."""

from typing import Any

from dispatch import conf
from dispatch.encoding import to_json
from dispatch.errors import Invalid
from ledger.canonical import clean_text, parse_json


def text(field: str, value: object, blank: bool = False, limit: int | None = None) -> str:
    limit = limit or conf.settings().max_text_chars
    if not isinstance(value, str):
        raise Invalid(field, f"The {field} must be text.")
    if len(value) > limit:
        raise Invalid(field, f"The {field} may have at most {limit} characters.", "too_large")
    if not blank and not value.strip():
        raise Invalid(field, f"The {field} cannot be blank.")
    return clean_text(str.__str__(value))


def json_value(field: str, value: object) -> Any:
    """The value as it will be read back from the log."""
    if value is None:
        return None
    try:
        plain = parse_json(text(field, to_json(value)))
    except Invalid:
        raise
    except (TypeError, ValueError) as error:
        raise Invalid(field, f"The {field} cannot be stored as JSON: {error}.") from None
    limit, level = conf.settings().max_json_depth, [plain]
    for _ in range(limit):
        containers = [
            item.values() if isinstance(item, dict) else item
            for item in level
            if isinstance(item, dict | list)
        ]
        level = [item for container in containers for item in container]
    if any(isinstance(item, dict | list) for item in level):
        raise Invalid(field, f"The {field} may be nested at most {limit} deep.", "too_large")
    return plain


def seq(value: object) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or not 0 < value < 2**31:
        raise Invalid("seq", "The seq must be a positive whole number.")
    return value
