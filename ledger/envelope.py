"""One record of a stream, and the hash that chains it to the one before."""

import hashlib
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, NamedTuple, get_args

import msgspec

from ledger.canonical import from_micros, restore, to_canonical_bytes
from ledger.events import PAYLOAD_TYPES, Payload, Spilled, Unknown
from ledger.messages import ContentRef

EVENT_PAYLOAD_MAX_BYTES = 4096
Origin = Literal["engine", "llm", "observer", "tool", "system"]
ORIGINS = frozenset(get_args(Origin))
# An event's stored columns after its task, in the order that they are hashed.
COLUMNS = ("seq", "type", "actor", "origin", "trace_id", "causation_id", "tool", "at", "payload")

_SPILLED = '{"$ref":'
_DECODERS = {name: msgspec.json.Decoder(kind).decode for name, kind in PAYLOAD_TYPES.items()}


class Head(NamedTuple):
    seq: int
    hash: bytes


GENESIS = Head(0, bytes(32))


class Envelope(msgspec.Struct, frozen=True, gc=False):
    task_id: str
    seq: int
    type: str
    actor: str
    origin: str
    # The id of the task at the root of this task's tree.
    trace_id: str
    # The seq of the event that this one answers.
    causation_id: int | None
    tool: str | None
    # Microseconds since 1970, UTC.
    at: int
    # The payload as stored: canonical JSON text, or a ref to it when it is over the cap.
    stored: str
    hash: bytes
    payload: Payload

    @property
    def time(self) -> datetime:
        return from_micros(self.at)

    def as_json(self) -> dict[str, Any]:
        """The form that the API and the socket send."""
        return {
            "task_id": self.task_id,
            "seq": self.seq,
            "type": self.type,
            "actor": self.actor,
            "origin": self.origin,
            "trace_id": self.trace_id,
            "causation_id": self.causation_id,
            "tool": self.tool,
            "time": self.time.isoformat(),
            "payload": msgspec.json.decode(self.stored),
            "hash": self.hash.hex(),
        }


def chain_hash(previous: bytes, task_id: str, columns: Sequence[Any]) -> bytes:
    """`columns` starts with the values that COLUMNS names."""
    header = to_canonical_bytes((task_id, *columns[:8]))
    return hashlib.sha256(previous + header + columns[8].encode()).digest()


def spilled_ref(stored: str) -> ContentRef | None:
    return restore(stored, Spilled).ref if stored.startswith(_SPILLED) else None


def decode_payload(type: str, stored: str, blobs: Mapping[str, bytes]) -> Payload:
    """`blobs` must hold the body of a spilled payload. Raises msgspec.DecodeError."""
    decode = _DECODERS.get(type)
    if decode is None:
        return Unknown()
    ref = spilled_ref(stored)
    return decode(blobs[ref.hash] if ref else stored)
