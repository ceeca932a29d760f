"""One streamed POST through a vendor's SDK.

The SDKs' typed `create()` walks the whole history on every call and builds a model object for
every token, so this uses their `post()` with bytes, and hands plain dictionaries to the parser.
"""

import importlib
import json
import os
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from dispatch.providers.base import Aborted, ProviderError, Reply
from dispatch.providers.errors import parse_retry_after, vendor_error, without_secrets
from dispatch.providers.rendering import Json

if TYPE_CHECKING:
    import httpx2

_CONNECT_SECONDS = 10
# Keep-alives alone may hold a stream for this many timeouts: hidden thinking sends nothing else.
_KEPT_ALIVE_TIMEOUTS = 3
_KEEP_ALIVES = ("ping", "keepalive")
_DRAIN_SECONDS = 1.0
_MAX_EVENT_BYTES = 64 * 2**20
# Shorter "keys" are placeholders for servers that want none; hiding them would garble errors.
_SHORTEST_SECRET = 8


@dataclass(frozen=True)
class Vendor:
    # The name of its SDK's module, and of its entry in the price catalogue.
    name: str
    client_class: str
    url: str
    url_variable: str
    key_variables: tuple[str, ...]


@dataclass(frozen=True)
class Endpoint:
    vendor: Vendor
    url: str = field(repr=False)
    key: str = field(repr=False)
    timeout: float

    @property
    def secrets(self) -> list[str]:
        values = (self.key, urlsplit(self.url).password or "")
        return [value for value in values if len(value) >= _SHORTEST_SECRET]


_clients: dict[tuple[int, Endpoint], Any] = {}
_clients_lock = threading.Lock()


def _client(endpoint: Endpoint) -> Any:
    import httpx2

    # Keyed by process, so that a forked worker never shares its parent's sockets.
    key = (os.getpid(), endpoint)
    with _clients_lock:
        if key not in _clients:
            sdk = importlib.import_module(endpoint.vendor.name)
            _clients[key] = getattr(sdk, endpoint.vendor.client_class)(
                api_key=endpoint.key,
                base_url=endpoint.url,
                timeout=httpx2.Timeout(endpoint.timeout, connect=_CONNECT_SECONDS),
                # The SDKs would sleep between tries while we hold a lease.
                max_retries=0,
            )
        return _clients[key]


class Call:
    """`run` blocks on one thread; `hang_up` may come from another."""

    def __init__(self, endpoint: Endpoint, path: str, body: bytes) -> None:
        self._endpoint = endpoint
        self._path = path
        self._body = body
        self._response: httpx2.Response | None = None
        self._unwanted = self._stalled = False
        self._progress_at = 0.0

    def run(self, parse: Callable[[Iterable[Json]], Reply]) -> Reply:
        import httpx2

        sdk = importlib.import_module(self._endpoint.vendor.name)
        try:
            return self._read(self._post(sdk), parse)
        except ProviderError as error:
            failure = error
        except sdk.APIStatusError as error:
            wait = parse_retry_after(error.response.headers)
            failure = vendor_error(error.body, error.status_code, wait)
        except (sdk.APIConnectionError, httpx2.HTTPError) as error:
            failure = self._connection_error(error)
        if self._stalled:
            failure = ProviderError("unavailable", "Timeout: the server sent only keep-alives.")
        # Raised out here so that no traceback carries the SDK's error, which may quote the key.
        raise without_secrets(failure, self._endpoint.secrets)

    def hang_up(self) -> None:
        """Make the server stop, and wake `run` if it is waiting on a silent stream."""
        self._unwanted = True
        if (response := self._response) and not response.is_closed:
            connection = response.extensions["network_stream"].get_extra_info("socket")
            # Closing would not wake a blocked read, and a TLS socket's own shutdown races with it.
            with suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def _post(self, sdk: Any) -> "httpx2.Response":
        stream = _client(self._endpoint).post(
            self._path,
            content=self._body,
            cast_to=object,
            stream=True,
            stream_cls=sdk.Stream[object],
        )
        response: httpx2.Response = stream.response
        return response

    def _read(self, response: "httpx2.Response", parse: Callable[[Iterable[Json]], Reply]) -> Reply:
        import httpx2

        self._response = response
        try:
            if self._unwanted:
                raise Aborted
            events = iter(httpx2.EventSource(response, _MAX_EVENT_BYTES))
            try:
                with self._watched(self._endpoint.timeout * _KEPT_ALIVE_TIMEOUTS):
                    reply = parse(self._progress(_decode(events)))
            except (AttributeError, LookupError, TypeError, ValueError) as error:
                problem = f"The server sent an event that cannot be read ({type(error).__name__})."
                raise ProviderError("unavailable", problem) from None
            # Only a body that was read to its end leaves its connection fit for the next call.
            if "transfer-encoding" in response.headers or "content-length" in response.headers:
                # The reply is whole, so no fault in the rest matters.
                with suppress(Exception), self._watched(_DRAIN_SECONDS):
                    for _ in events:
                        pass
            return reply
        finally:
            response.close()

    def _progress(self, events: Iterable[Json]) -> Iterator[Json]:
        for event in events:
            if event.get("type") not in _KEEP_ALIVES:
                self._progress_at = time.monotonic()
                yield event

    @contextmanager
    def _watched(self, seconds: float) -> Iterator[None]:
        """Hang up after `seconds` with no progress. Any byte restarts the socket's own timeout."""
        over = threading.Event()

        def watch() -> None:
            while (left := self._progress_at + seconds - time.monotonic()) > 0:
                if over.wait(min(left, threading.TIMEOUT_MAX)):
                    return
            self._stalled = True
            self.hang_up()

        self._progress_at = time.monotonic()
        threading.Thread(target=watch, name="noeta-stream-watch", daemon=True).start()
        try:
            yield
        finally:
            over.set()

    def _connection_error(self, error: BaseException) -> ProviderError:
        import httpx2

        host = urlsplit(self._endpoint.url).netloc.rpartition("@")[2]
        if isinstance(error, httpx2.SSEError):
            return ProviderError("unavailable", f"{host} sent no usable event stream. {error}")
        cause = type(error.__cause__ or error).__name__
        return ProviderError("unavailable", f"The connection to {host} failed ({cause}).")


def _decode(events: Iterable["httpx2.ServerSentEvent"]) -> Iterator[Json]:
    for event in events:
        if event.data.startswith("[DONE]"):
            return
        if event.data:
            # Not msgspec, which refuses half of a surrogate pair that was split across events.
            data = json.loads(event.data)
            if event.event == "error" or data.get("type") == "error" or data.get("error"):
                raise vendor_error(data)
            yield data
