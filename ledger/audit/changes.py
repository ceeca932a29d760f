"""The state at one event, and what that event changed in each slice."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any, NamedTuple

import msgspec

from ledger import log
from ledger.envelope import Envelope, Head
from ledger.state import State

# For each attribute of State that is a slice: its name and its one writer.
SLICES = {
    "runtime": ("RuntimeState", "the Engine"),
    "task": ("TaskState", "the Policy"),
    "context": ("ContextState", "fold"),
    "governance": ("GovernanceState", "fold"),
}
_OUTSIDE = ("header", "status", "answer", "failure", "snapshot_seq")


class Change(NamedTuple):
    """None stands for a value that is not set."""

    path: str
    before: Any
    after: Any


class Slice(NamedTuple):
    name: str
    writer: str
    values: dict[str, Any]
    changes: list[Change]


def slices_at(event: Envelope) -> list[Slice]:
    """The four slices after the event, then the rest of the state. Raises DamagedLog."""
    journal = log.load(event.task_id, event.seq - 1)
    before = _parts(journal.state)
    log.catch_up(journal, Head(event.seq, event.hash))
    names = [*SLICES.values(), ("Outside the slices", "fold")]
    return [
        Slice(name, writer, new, list(differences(old, new)))
        for (name, writer), old, new in zip(names, before, _parts(journal.state), strict=True)
    ]


def differences(before: Any, after: Any, path: str = "") -> Iterator[Change]:
    """The smallest parts in which two JSON values differ."""
    if before == after:
        return
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            inner = f"{path}.{key}" if path else key
            yield from differences(before.get(key), after.get(key), inner)
    elif isinstance(before, list) and isinstance(after, list):
        dropped = len(before) - len(after)
        # Compaction drops a list's start, which is not a change to each of the other items.
        if dropped > 0 and before[dropped:] == after:
            after = [None] * dropped + after
        for index, (old, new) in enumerate(zip_longest(before, after)):
            if old != new:
                yield from differences(old, new, f"{path}[{index}]")
    else:
        yield Change(path, before, after)


def _parts(state: State) -> list[dict[str, Any]]:
    """Copies, since fold changes the state in place."""
    parts = [getattr(state, name) for name in SLICES]
    parts.append({name: getattr(state, name) for name in _OUTSIDE})
    copies: list[dict[str, Any]] = msgspec.json.decode(msgspec.json.encode(parts))
    return copies
