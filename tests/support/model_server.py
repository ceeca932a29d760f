"""A loopback server that streams Anthropic's Messages API and OpenAI's Chat and Responses APIs.

    with ModelServer([Call("find_order", {"number": 7}), "Done."]) as server:
        model = server.provider("chat")       # or pass server.environ to another process
        ...
        assert len(server.requests) == 2

The script is a list of replies, taken in order, or a function of the `Received` request. A reply
is a str, a `Call`, a list of those and `Think`s, an `Answer`, an `Error` or a `RawBody`. A request
that breaks its vendor's rules gets a 400, and leaving the `with` block then fails the test.
"""

import json
import select
import socket
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from dispatch.providers.anthropic import Anthropic
from dispatch.providers.openai_chat import OpenAIChat
from dispatch.providers.openai_responses import OpenAIResponses
from tests.support import vendor_rules
from tests.support.model_streams import STREAMS, Answer, Call, Think, error_event

__all__ = ["APIS", "Answer", "Call", "Error", "ModelServer", "RawBody", "Received", "Think"]

ADAPTERS = {"anthropic": Anthropic, "chat": OpenAIChat, "responses": OpenAIResponses}
APIS = tuple(ADAPTERS)
_PATHS = {"/v1/messages": "anthropic", "/v1/chat/completions": "chat", "/v1/responses": "responses"}


@dataclass
class Error:
    status: int
    message: str = "Something went wrong."
    code: str | None = None
    headers: dict = field(default_factory=dict)


@dataclass
class RawBody:
    body: bytes
    status: int = 200
    content_type: str = "text/event-stream"
    headers: dict = field(default_factory=dict)


@dataclass
class Received:
    api: str
    headers: dict
    raw: bytes
    # The client's port, which tells one connection from another.
    port: int
    at: float = field(default_factory=time.monotonic)
    # Set when a stalled reply has sent what it will, and when the client then hangs up.
    stalled: threading.Event = field(default_factory=threading.Event)
    hung_up: threading.Event = field(default_factory=threading.Event)

    @cached_property
    def body(self):
        return json.loads(self.raw)

    @property
    def messages(self):
        return self.body["input" if self.api == "responses" else "messages"]


class ModelServer:
    def __init__(self, script=(), *, strict=True, record=True):
        self.script = script if callable(script) else list(script)
        self.strict = strict
        self.record = record
        self.requests = []
        self.faults = []
        self._lock = threading.Lock()
        self._connections = set()
        self._released = threading.Event()
        self._http = _Server(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.origin = f"http://127.0.0.1:{self._http.server_port}"
        self.url = f"{self.origin}/v1"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, kind, *_):
        self._http.shutdown()
        self._http.server_close()
        for connection in list(self._connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        if self.faults:
            raise self.faults[0]

    @property
    def environ(self):
        """Variables that point every adapter of a process at this server."""
        return {
            "ANTHROPIC_BASE_URL": self.origin,
            "ANTHROPIC_API_KEY": "loopback-key",
            "OPENAI_BASE_URL": self.url,
            "OPENAI_API_KEY": "loopback-key",
        }

    def provider(self, api="chat", model="test-model", **settings):
        url = self.origin if api == "anthropic" else self.url
        return ADAPTERS[api](model, base_url=url, **settings)

    def release(self):
        """Let every stalled reply, now and later, run to its end."""
        self._released.set()

    def _reply_to(self, request):
        try:
            if self.record:
                self.requests.append(request)
            if self.strict:
                vendor_rules.check(request.api, request.body)
            if callable(self.script):
                return self.script(request)
            with self._lock:
                assert self.script, "The model server has no reply left."
                return self.script.pop(0)
        except Exception as fault:
            self.faults.append(fault)
            return Error(400, repr(fault))


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            self.owner.faults.append(sys.exception())


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.owner._connections.add(self.connection)
        try:
            super().handle()
        finally:
            self.server.owner._connections.discard(self.connection)

    def log_message(self, *_):
        pass

    def do_POST(self):
        size = int(self.headers["content-length"])
        raw = self.rfile.read(size)
        if len(raw) < size:
            raise ConnectionResetError
        if self.path not in _PATHS:
            self._send(RawBody(b"No such page.", 404, "text/plain"))
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Received(_PATHS[self.path], headers, raw, self.client_address[1])
        reply = self.server.owner._reply_to(request)
        if isinstance(reply, Error):
            body = {"error": {"type": reply.code, "code": reply.code, "message": reply.message}}
            reply = RawBody(
                json.dumps(body).encode(), reply.status, "application/json", reply.headers
            )
        if isinstance(reply, RawBody):
            self._send(reply)
        else:
            self._stream(request, reply if isinstance(reply, Answer) else Answer(reply))

    def _start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _send(self, reply):
        framing = {"content-type": reply.content_type, "content-length": len(reply.body)}
        self._start(reply.status, framing | reply.headers)
        self.wfile.write(reply.body)

    def _stream(self, request, answer):
        content, ending = STREAMS[request.api](request, answer, signed=self.server.owner.strict)
        self._start(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        for chunk in content if answer.delay else ["".join(content)]:
            self._write(chunk)
            if answer.delay:
                time.sleep(answer.delay)
        if answer.then == "stall":
            self._stall(request, answer.filler)
        if answer.then == "drop":
            raise ConnectionResetError
        if answer.then == "error":
            ending = [error_event(request.api)]
        if answer.then != "end":
            self._write("".join(ending))
        if answer.then == "linger":
            self._stall(request, answer.filler)
        self.wfile.write(b"0\r\n\r\n")

    def _write(self, text):
        if data := text.encode():
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def _stall(self, request, filler):
        request.stalled.set()
        readable = select.poll()
        readable.register(self.connection, select.POLLIN)
        while not self.server.owner._released.is_set():
            if readable.poll(50):
                request.hung_up.set()
                raise ConnectionResetError
            self._write(filler)
