"""The conversation, in no vendor's terms."""

import hashlib
from typing import Literal

from msgspec.structs import replace

from ledger.canonical import Record

Role = Literal["user", "assistant", "tool"]
MessageOrigin = Literal["human", "system", "memory"]
# Why a tool result is not a success. "unknown" means that the call may have happened.
Failure = Literal["error", "denied", "skipped", "unknown"]
# Why a reply ended before the model had finished.
Cut = Literal["length", "interrupt", "refusal"]


class ContentRef(Record, frozen=True):
    hash: str
    size: int
    media_type: str

    @classmethod
    def of(cls, data: bytes, media_type: str) -> "ContentRef":
        return cls(hashlib.sha256(data).hexdigest(), len(data), media_type)


class Attachment(Record, frozen=True):
    """A file on a message. The model is shown `excerpt` if there is one, else the file itself."""

    name: str
    ref: ContentRef
    excerpt: str | None = None
    # An estimate of what showing an image or a PDF costs.
    tokens: int | None = None


class ToolCall(Record, frozen=True):
    id: str
    name: str
    # The model's own text, valid JSON or not: re-encoding it would miss the prompt cache.
    arguments: str


class Thinking(Record, frozen=True):
    """Reasoning that came with a reply."""

    text: str
    # The vendor's complete, signed block as JSON text. Without one it is never replayed.
    block: str | None = None
    # Its place in the reply: how many characters of text, and how many calls, came before it.
    after_text: int | None = None
    after_calls: int | None = None


class Usage(Record, frozen=True):
    """Tokens of one model call. `input_tokens` includes those read from or written to a cache."""

    input_tokens: int
    output_tokens: int
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    # True when the provider reported nothing, as after an interrupt.
    estimated: bool | None = None


class Message(Record, frozen=True):
    role: Role
    text: str
    origin: MessageOrigin | None = None
    files: tuple[Attachment, ...] | None = None
    # On a reply.
    calls: tuple[ToolCall, ...] | None = None
    cut: Cut | None = None
    # On a tool result. When `text` is only an excerpt, `whole` is the file that holds it all.
    call_id: str | None = None
    failure: Failure | None = None
    whole: Attachment | None = None
    # Set by fold: the event that recorded this message.
    seq: int | None = None
    # Set by the composer, where the model and all that came before are unchanged.
    thinking: tuple[Thinking, ...] | None = None


def strip_message_origin(message: Message) -> Message:
    return replace(message, origin=None)
