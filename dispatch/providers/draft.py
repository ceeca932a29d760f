"""A reply while it is still arriving."""

import json
from collections.abc import Callable

from dispatch.providers.base import Reply
from dispatch.providers.rendering import Json
from ledger.messages import Cut, Thinking, ToolCall, Usage

# Shows a piece of text; the flag is true for thinking.
Write = Callable[[str, bool], None]


class Draft:
    def __init__(self, write: Write) -> None:
        self._write = write
        self._text: list[str] = []
        self._length = 0
        self._thought: list[str] = []
        self._thinking: list[Thinking] = []
        self._calls: list[ToolCall] = []

    def say(self, text: str | None) -> None:
        if text:
            self._text.append(text)
            self._length += len(text)
            self._write(text, False)

    def think(self, text: str | None) -> None:
        if text:
            self._thought.append(text)
            self._write(text, True)

    @property
    def thought(self) -> str:
        """The thinking since the last `end_thought`."""
        return "".join(self._thought)

    def end_thought(self, block: Json | None) -> None:
        """Close a stretch of thinking. `block` is what the vendor wants back, if it is whole."""
        if self._thought or block:
            signed = json.dumps(block, ensure_ascii=False) if block else None
            place = (self._length or None, len(self._calls) or None)
            self._thinking.append(Thinking(self.thought, signed, *place))
            self._thought = []

    def call(self, call_id: str | None, name: str | None, arguments: str | None) -> None:
        self._calls.append(ToolCall(call_id or "", name or "", arguments or ""))

    def finish(self, usage: Usage | None, cut: Cut | None) -> Reply:
        self.end_thought(None)
        return Reply("".join(self._text), tuple(self._calls), tuple(self._thinking), usage, cut)


def openai_usage(usage: Json | None, sent: str, received: str) -> Usage | None:
    """OpenAI's two APIs count alike, under different names."""
    if not usage or not usage.get(sent):
        return None
    details = usage.get(f"{sent}_details") or {}
    total = int(usage[sent])
    read = min(int(details.get("cached_tokens") or 0), total)
    written = min(int(details.get("cache_write_tokens") or 0), total - read)
    return Usage(total, int(usage.get(received) or 0), read or None, written or None)
