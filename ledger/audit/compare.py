"""Comparing a value with a recording of it that another version of its class wrote."""

from collections.abc import Iterator
from typing import Any

import msgspec

from ledger.canonical import to_canonical_bytes


def differences(recorded: Any, value: Any, path: str = "$") -> Iterator[str]:
    """The paths at which `value` is not the decoded JSON `recorded`.

    Only fields that both have are compared. A dict's keys are data, so those must all agree.
    """
    if isinstance(value, msgspec.Struct) and isinstance(recorded, dict):
        config = value.__struct_config__
        if config.tag_field and recorded.get(config.tag_field) != config.tag:
            yield path
        for name, key in zip(value.__struct_fields__, value.__struct_encode_fields__, strict=True):
            if key in recorded:
                yield from differences(recorded[key], getattr(value, name), f"{path}.{key}")
    elif isinstance(value, dict) and isinstance(recorded, dict):
        for key in sorted(value.keys() | recorded.keys()):
            if key in value and key in recorded:
                yield from differences(recorded[key], value[key], f"{path}[{key!r}]")
            else:
                yield f"{path}[{key!r}]"
    elif isinstance(value, list | tuple) and isinstance(recorded, list):
        if len(value) != len(recorded):
            yield path
        for index, pair in enumerate(zip(recorded, value, strict=False)):
            yield from differences(*pair, f"{path}[{index}]")
    elif to_canonical_bytes(recorded) != to_canonical_bytes(value):
        yield path
