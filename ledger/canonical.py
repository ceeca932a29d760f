"""One byte form for every stored value, so that hashes agree across processes and years."""

import json
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


class Record(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """A stored value. A field's only allowed default is None, which is left out of the bytes.

    Any other default would rewrite history on the day that it changed.
    """


to_canonical_bytes = msgspec.json.Encoder(order="sorted").encode


def restore(data: bytes | str, kind: type[T]) -> T:
    """Decode stored bytes, ignoring keys that `kind` no longer declares."""
    return msgspec.json.decode(data, type=kind)


def clean_text(text: str) -> str:
    """Replace lone surrogates, which UTF-8 cannot hold, with U+FFFD."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def parse_json(text: str) -> Any:
    """Parse outside JSON into a value that can be stored. Raises ValueError."""
    try:
        value = json.loads(text)
        return json.loads(clean_text(json.dumps(value, ensure_ascii=False, allow_nan=False)))
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None


def to_micros(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


def from_micros(micros: int) -> datetime:
    return _EPOCH + timedelta(microseconds=micros)
