from collections.abc import Callable, Sequence

from dispatch.providers.base import Exchange, Price, Provider, ProviderError, Reply
from ledger.messages import ToolCall
from ledger.request import Request

Line = str | ToolCall | Sequence[str | ToolCall] | Reply | ProviderError
_FREE = Price(0, 0)


class ScriptFailed(BaseException):
    """Not an Exception, which the Engine would turn into a stopped task and a test could miss."""


class ScriptedModel(Provider):
    """Replies from a list, or from a function of the request.

    A task's place in the list is the number of replies in its log, so one list serves many tasks
    and survives a crash. Requests for a summary do not use it up.
    """

    def __init__(
        self,
        script: Sequence[Line] | Callable[[Request], Line],
        *,
        name: str = "scripted",
        context_window: int = 10**9,
        price: Price | None = _FREE,
    ) -> None:
        if isinstance(script, str):
            raise TypeError(f"A script is a list of replies, such as [{script!r}].")
        self.name = name
        self.price = price
        self._script = script
        self._context_window = context_window

    @property
    def context_window(self) -> int:
        return self._context_window

    def complete(self, request: Request, exchange: Exchange) -> Reply:
        line = self._line(request)
        if isinstance(line, ProviderError):
            raise line
        if isinstance(line, Reply):
            return line
        parts = line if isinstance(line, list | tuple) else [line]
        if not all(isinstance(part, str | ToolCall) for part in parts):
            raise ScriptFailed(f"A reply is a string, a call() or a list of them, not {line!r}.")
        return Reply(
            "".join([part for part in parts if isinstance(part, str)]),
            tuple([part for part in parts if isinstance(part, ToolCall)]),
        )

    def _line(self, request: Request) -> Line:
        if callable(self._script):
            try:
                return self._script(request)
            except AssertionError as error:
                raise ScriptFailed(f"An assertion failed in the model's script. {error}") from error
        if request.summarising:
            return "A summary of the earlier turns."
        if request.turn >= len(self._script):
            return ProviderError("invalid_request", f"The script has no reply {request.turn + 1}.")
        return self._script[request.turn]
