"""What the Engine asks of a model, and what it gets back."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from operator import mul
from typing import Literal, Protocol, TypeVar

from ledger.messages import ContentRef, Cut, Thinking, ToolCall, Usage
from ledger.request import Request

T = TypeVar("T")

ErrorKind = Literal[
    "rate_limited",
    "unavailable",
    "context_overflow",
    "authentication",
    "model_not_found",
    "invalid_request",
    "not_configured",
]


class ProviderError(Exception):
    """A model call that gave no reply. `detail` enters the log, so it must hold no secret."""

    def __init__(self, kind: ErrorKind, detail: str, retry_after: float | None = None) -> None:
        super().__init__(detail)
        self.kind = kind
        self.detail = detail
        self.retry_after = retry_after

    @property
    def transient(self) -> bool:
        return self.kind in ("rate_limited", "unavailable")


class Aborted(BaseException):
    """Unwinds a model call that nobody wants any more. A provider lets it pass."""


@dataclass(slots=True)
class Reply:
    """A finished reply. The Engine replaces the calls' ids with its own."""

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    thinking: tuple[Thinking, ...] = ()
    usage: Usage | None = None
    cut: Cut | None = None


class Exchange(Protocol):
    """A provider's line to the worker during one model call."""

    def write(self, text: str, thinking: bool = False) -> None:
        """Show a piece of the reply as it arrives. Raises Aborted after an interrupt."""

    def content(self, ref: ContentRef) -> bytes:
        """The bytes of an attached file."""

    def detached(self, call: Callable[[], T]) -> T:
        """Run blocking I/O on another thread, so that an interrupt need not wait for it."""


@dataclass(frozen=True)
class Price:
    """US dollars per million tokens. Cached tokens cost as much as input unless set."""

    input: Decimal | str | int
    output: Decimal | str | int
    cache_read: Decimal | str | int | None = None
    cache_write: Decimal | str | int | None = None

    def of(self, usage: Usage) -> Decimal:
        read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
        counts = (usage.input_tokens - read - written, usage.output_tokens, read, written)
        charged: Decimal = sum(map(mul, counts, self._rates), Decimal(0))
        return charged / 1_000_000

    @cached_property
    def _rates(self) -> list[Decimal]:
        rates = (self.input, self.output, self.cache_read, self.cache_write)
        return [Decimal(str(self.input if rate is None else rate)) for rate in rates]


class Provider(ABC):
    """One model. An instance is shared by every task in a process."""

    # Recorded with each call.
    name: str
    price: Price | None = None

    @property
    def context_window(self) -> int:
        """Tokens that a request and its reply may hold together."""
        return 128_000

    @property
    def max_output_tokens(self) -> int:
        """The part of the window that is kept free for the reply."""
        return min(8192, self.context_window // 8)

    @abstractmethod
    def complete(self, request: Request, exchange: Exchange) -> Reply:
        """Make one attempt at a reply. Raises ProviderError; the Engine does the retrying."""

    def cost(self, usage: Usage) -> Decimal | None:
        """Dollars, or None when the price is unknown."""
        return self.price.of(usage) if self.price else None
