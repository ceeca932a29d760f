"""What the three adapters share: settings, prices and the call between `render` and `parse`."""

import os
import re
import threading
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, ClassVar
from urllib.parse import urlsplit

import msgspec

from dispatch.providers.base import Aborted, Exchange, Price, Provider, ProviderError, Reply
from dispatch.providers.catalogue import Listing, find_listing
from dispatch.providers.draft import Write
from dispatch.providers.rendering import Json, ReadContent
from dispatch.providers.transport import Call, Endpoint, Vendor
from ledger.messages import Message, Usage
from ledger.request import Request

ANTHROPIC = Vendor(
    "anthropic",
    "Anthropic",
    "https://api.anthropic.com",
    "ANTHROPIC_BASE_URL",
    ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
)
OPENAI = Vendor(
    "openai", "OpenAI", "https://api.openai.com/v1", "OPENAI_BASE_URL", ("OPENAI_API_KEY",)
)

# Thinking counts as output, so the vendors' own models get more room than the usual default.
_VENDOR_OUTPUT_TOKENS = 32_000
# What a chat template says if it allows a system message only at the start, as Qwen's does.
_LATE_SYSTEM_REFUSED = re.compile(r"system message must be|unexpected role 'system'", re.I)


class _LastRendered(threading.local):
    """A task keeps its thread while it runs, so its next request is likely to extend this one."""

    adapter: "Adapter | None" = None
    messages: tuple[Message, ...] = ()
    items: Sequence[Json] = ()


_last = _LastRendered()


class Adapter(Provider):
    prefix: ClassVar[str]
    vendor: ClassVar[Vendor]
    path: ClassVar[str]

    def __init__(
        self,
        model: str,
        *,
        api_key: str | None = None,
        base_url: str | None = None,
        context_window: int | None = None,
        max_output_tokens: int | None = None,
        price: Price | None = None,
        timeout: float = 600,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        """`timeout` is the longest silence, in seconds; `options` are extra fields of the body."""
        if not model:
            raise ValueError("Name a model.")
        for number in (context_window, max_output_tokens, timeout):
            if number is not None and number <= 0:
                raise ValueError("context_window, max_output_tokens and timeout must be positive.")
        if context_window and max_output_tokens and max_output_tokens >= context_window:
            raise ValueError("max_output_tokens must be less than context_window.")
        self.model = model
        self.name = f"{self.prefix}:{model}"
        self.price = price
        self._api_key = api_key
        self._base_url = base_url
        self._context_window = context_window
        self._max_output_tokens = max_output_tokens
        self._timeout = timeout
        self._options: Json = msgspec.to_builtins(dict(options or {}))
        self._takes_late_system = True

    @abstractmethod
    def render_messages(self, messages: Sequence[Message], content: ReadContent) -> list[Json]:
        """The vendor's form of some whole turns. It must not depend on any other turn."""

    @abstractmethod
    def render_body(self, request: Request, items: list[Json]) -> Json:
        """The body around the rendered messages, which it must not change in place."""

    @abstractmethod
    def parse(self, events: Iterable[Json], write: Write) -> Reply:
        """Read a stream's events up to the end of the reply."""

    def render(self, request: Request, content: ReadContent) -> bytes:
        """The exact body that is sent for a request."""
        known = len(_last.messages)
        if _last.adapter is self and request.messages[:known] == _last.messages:
            items = [*_last.items, *self.render_messages(request.messages[known:], content)]
        else:
            items = self.render_messages(request.messages, content)
        _last.adapter, _last.messages, _last.items = self, request.messages, items
        if not self._takes_late_system:
            items = [_as_user(item) for item in items]
        return msgspec.json.encode(_merge(self.render_body(request, items), self._options))

    def complete(self, request: Request, exchange: Exchange) -> Reply:
        first_form = self._takes_late_system
        try:
            return self._call(request, exchange)
        except ProviderError as error:
            if not (first_form and _LATE_SYSTEM_REFUSED.search(error.detail)):
                raise
        self._takes_late_system = False
        return self._call(request, exchange)

    def _call(self, request: Request, exchange: Exchange) -> Reply:
        call = Call(self._endpoint(), self.path, self.render(request, exchange.content))
        try:
            return exchange.detached(
                lambda: call.run(lambda events: self.parse(events, exchange.write))
            )
        except Aborted:
            call.hang_up()
            raise

    @property
    def context_window(self) -> int:
        listed = self._context_window or (self._listing and self._listing.context_window)
        return listed or super().context_window

    @property
    def max_output_tokens(self) -> int:
        if self._max_output_tokens:
            return self._max_output_tokens
        if self.is_vendors_model:
            listed = self._listing and self._listing.output_limit
            return min(listed or _VENDOR_OUTPUT_TOKENS, self.context_window // 8)
        return super().max_output_tokens

    def cost(self, usage: Usage) -> Decimal | None:
        if self.price is None and self._listing:
            return self._listing.cost(usage)
        return super().cost(usage)

    @property
    def is_vendors_model(self) -> bool:
        """False for someone else's model on a compatible server."""
        listing = self._listing
        return self._is_vendors_server or bool(listing and listing.vendor == self.vendor.name)

    @property
    def _url(self) -> str:
        return self._base_url or os.environ.get(self.vendor.url_variable) or self.vendor.url

    @property
    def _is_vendors_server(self) -> bool:
        return f"{self._url}/".startswith(f"{self.vendor.url}/")

    @property
    def _listing(self) -> Listing | None:
        return find_listing(self.model, self._url, self.vendor.name)

    def _endpoint(self) -> Endpoint:
        vendor, key = self.vendor, (self._api_key or "").strip()
        # The vendor's key must not go to another server just because some alias names one.
        if not key and (self._is_vendors_server or not self._base_url):
            keys = (os.environ.get(name, "").strip() for name in vendor.key_variables)
            key = next(filter(None, keys), "")
        if not key and self._is_vendors_server:
            problem = f"Set {vendor.key_variables[0]} to use {self.name}."
        elif not (key.isascii() and key.isprintable()):
            problem = f"The API key for {self.name} holds characters that no key has."
        elif not _is_web_address(self._url):
            source = f"base_url of {self.name}" if self._base_url else vendor.url_variable
            problem = f"{source} must be an http:// or https:// address."
        else:
            # The SDKs insist on a key, though a self-hosted server may not.
            return Endpoint(vendor, self._url, key or "none", self._timeout)
        raise ProviderError("not_configured", problem)


def _as_user(item: Json) -> Json:
    """The preamble still says who is speaking."""
    is_system = isinstance(item, dict) and item.get("role") == "system"
    return item | {"role": "user"} if is_system else item


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _merge(body: Json, options: Json) -> Json:
    """Options win, object by object. None, on either side, leaves a field out."""
    merged = body | options
    for name, value in options.items():
        if isinstance(value, dict) and isinstance(body.get(name), dict):
            merged[name] = _merge(body[name], value)
    return {name: value for name, value in merged.items() if value is not None}
