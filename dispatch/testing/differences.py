"""Comparing a request of today's with a recorded one, as the model would read them."""

import difflib
import json
from collections.abc import Iterator, Sequence
from itertools import islice

from ledger.messages import Message
from ledger.request import Request

_MAX_LINES = 80
_MAX_LINE_CHARS = 2000


class Comparison:
    """Leaves out the model's name, its thinking, and ids. It reads each message only once."""

    def __init__(self) -> None:
        self._agreed: tuple[Sequence[Message], Sequence[Message]] = ((), ())

    def diff(self, recorded: Request, today: Request) -> str:
        """A unified diff, or "" if they agree."""
        pairs = zip(self._agreed, (recorded.messages, today.messages), strict=True)
        start = min(_still_first(before, now) for before, now in pairs)
        was, now = list(_lines(recorded, start)), list(_lines(today, start))
        if was == now:
            self._agreed = (recorded.messages, today.messages)
            return ""
        lines = difflib.unified_diff(was, now, "recorded", "today", lineterm="")
        return "\n".join(line[:_MAX_LINE_CHARS] for line in islice(lines, _MAX_LINES))


def _still_first(before: Sequence[Message], now: Sequence[Message]) -> int:
    """A composer only appends, so if its last message is in place, all before it are."""
    count = len(before)
    return count if 0 < count <= len(now) and now[count - 1] is before[-1] else 0


def _lines(request: Request, start: int) -> Iterator[str]:
    yield "instructions:"
    yield from _indented(request.instructions)
    for tool in request.tools:
        yield f"tool {tool.name}:"
        yield from _indented(tool.description)
        yield from _indented(json.dumps(json.loads(tool.parameters), indent=1, ensure_ascii=False))
    if request.output_schema:
        yield f"output: {request.output_schema}"
    for number, message in enumerate(request.messages[start:], start + 1):
        marks = (message.role, message.origin, message.failure, message.cut)
        yield f"message {number} ({', '.join(filter(None, marks))}):"
        yield from _indented(message.text)
        for call in message.calls or ():
            yield f"calls {call.name} {call.arguments}"
        for file in message.files or ():
            yield f"attaches {file.name} {file.ref.hash}"


def _indented(text: str) -> list[str]:
    return [f"    {line}" for line in text.split("\n")]
