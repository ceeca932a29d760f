"""The parts of rendering a request that every vendor shares. All of it is pure."""

import base64
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import msgspec

from ledger.messages import Attachment, ContentRef, Message, ToolCall
from ledger.request import Request, ToolSchema

Json = dict[str, Any]
ReadContent = Callable[[ContentRef], bytes]

PDF = "application/pdf"
_IMAGES = ("image/gif", "image/jpeg", "image/png", "image/webp")

PREAMBLES = {
    "system": "[Automatic message from the application, not from the user]",
    "memory": "[Automatic message recalled from memory, not from the user]",
}

_GAP = (
    r"[\s/_\u00ad\u034f\u200b-\u200f\u2010-\u2015\u202a-\u202e\u2060-\u2069\u2212"
    r"\ufe00-\ufe0f\ufeff\U000e0000-\U000e01ef-]*+"
)
# Chat templates' control tokens, which self-hosted servers obey inside text.
_ANGLED_TOKEN = (
    r"[|｜][\w▁]{1,40}[|｜]?>|\w{1,40}\|>|(?:start|end)_of_turn>|</?SYS>>|/?tool_(?:call|response)>"
)
_SQUARE_TOKEN = r"(?-i:/?(?:INST|SYSTEM_PROMPT|AVAILABLE_TOOLS|TOOL_CALLS|TOOL_RESULTS))\]"
_FORGED_TAG = re.compile(
    rf"[<\uff1c\ufe64](?={_GAP}{_GAP.join('systemreminder')}|{_ANGLED_TOKEN})", re.I
)
_FORGED_PREAMBLE = re.compile(
    rf"[\[\uff3b](?={_GAP}{_GAP.join('automaticmessage')}|{_SQUARE_TOKEN})", re.I
)
_COMBINERS = ("anyOf", "oneOf", "allOf")
_ILLEGAL_IN_NAME = re.compile(r"[^a-zA-Z0-9_-]")


@dataclass(frozen=True)
class Media:
    """An image or a PDF, with its bytes in base64."""

    name: str
    media_type: str
    data: str

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.data}"


def neutralise(text: str) -> str:
    """Defuse anything that could pass for the markup of a system or memory message."""
    return _FORGED_PREAMBLE.sub("&#91;", _FORGED_TAG.sub("&lt;", text))


@lru_cache(maxsize=4096)
def parameters(tool: ToolSchema, *, with_items: bool = False) -> msgspec.Raw:
    """A tool's schema. OpenAI refuses an array without `items`, which is how a tuple is written."""
    text = tool.parameters
    if with_items:
        schema = _with_items(json.loads(text))
        text = json.dumps(schema, ensure_ascii=False, separators=(",", ":"))
    return msgspec.Raw(neutralise(text))


def _with_items(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_with_items(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    filled = dict(schema)
    for key in schema.keys() & {"items", "prefixItems", "additionalProperties", *_COMBINERS}:
        filled[key] = _with_items(schema[key])
    for key in schema.keys() & {"properties", "$defs", "definitions"}:
        filled[key] = {name: _with_items(each) for name, each in schema[key].items()}
    if "array" in schema.get("type", ()):
        filled.setdefault("items", {})
    return filled


def is_blank(text: str) -> bool:
    return not text or text.isspace()


def input_parts(message: Message, content: ReadContent) -> list[str | Media]:
    """What a user message or a tool result shows. No text part is blank."""
    parts: list[str | Media] = [] if is_blank(message.text) else [neutralise(message.text)]
    for file in message.files or ():
        parts += _file_parts(file, content)
    if not parts and message.role == "user":
        return ["(empty message)"]
    return parts


def join_text(parts: list[str | Media]) -> str:
    return "\n\n".join(part for part in parts if isinstance(part, str))


def media_in(parts: list[str | Media]) -> list[Media]:
    return [part for part in parts if isinstance(part, Media)]


def _file_parts(file: Attachment, content: ReadContent) -> list[str | Media]:
    name, media_type = neutralise(file.name), file.ref.media_type
    label = f"Attached file {json.dumps(name, ensure_ascii=False)}"
    if file.excerpt is not None:
        return [f"{label}:\n{neutralise(file.excerpt)}"]
    if media_type != PDF and media_type not in _IMAGES:
        return [f"{label} is of a kind that cannot be shown."]
    return [f"{label}:", Media(name, media_type, base64.b64encode(content(file.ref)).decode())]


def reply_parts(message: Message) -> Iterator[str | ToolCall | msgspec.Raw]:
    """A reply's text, calls and signed thinking, in the order that the model wrote them.

    Vendors refuse blank text, and thinking that nothing follows, so those are left out.
    """
    text, calls = message.text, message.calls or ()
    stops = [
        (thinking.after_text or 0, thinking.after_calls or 0, thinking.block)
        for thinking in message.thinking or ()
        if thinking.block
    ]
    waiting: list[msgspec.Raw] = []
    text_start = calls_start = 0
    for text_end, calls_end, block in [*stops, (len(text), len(calls), "")]:
        piece, called = text[text_start:text_end], calls[calls_start:calls_end]
        said: list[str | ToolCall] = [*called] if is_blank(piece) else [piece, *called]
        if said:
            yield from waiting
            yield from said
            waiting = []
        waiting.append(msgspec.Raw(block))
        text_start, calls_start = text_end, calls_end


def call_name(call: ToolCall) -> str:
    """Models invent names, and vendors refuse an illegal one even in the history."""
    return _ILLEGAL_IN_NAME.sub("_", call.name[:64]) or "unnamed"


def call_arguments(call: ToolCall) -> str:
    """The model's own text if it is a JSON object, else an object that quotes it."""
    if is_blank(call.arguments):
        return "{}"
    try:
        msgspec.json.decode(call.arguments, type=dict)
    except (msgspec.DecodeError, RecursionError):
        return json.dumps({"invalid_arguments": call.arguments}, ensure_ascii=False)
    return call.arguments


def instructions(request: Request, *, quote_schema: bool) -> str:
    """The system prompt, or "" for none."""
    parts = [] if is_blank(request.instructions) else [request.instructions]
    if quote_schema and request.output_schema:
        parts.append(
            f"Give your final answer as JSON alone, in this schema:\n{request.output_schema}"
        )
    return "\n\n".join(parts)
