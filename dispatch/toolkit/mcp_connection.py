"""Connections to MCP servers. The SDK is async, so each process runs one loop for all of them."""

import asyncio
import logging
import math
import os
import sys
import threading
from collections.abc import AsyncIterator, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any, TypeVar

import anyio
import httpx2
from django.core.signals import setting_changed
from django.dispatch import receiver
from mcp import Client, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, RequestTimeoutError

from dispatch.toolkit.mcp_settings import ServerSettings, server_settings

T = TypeVar("T")

logger = logging.getLogger("noeta.mcp")

_GUARD = Path(__file__).with_name("mcp_guard.py")
_MAX_PAGES = 100


class Unreachable(Exception):
    """The server gave no answer, and no call was sent to it."""


class _Connection:
    """Owned by one asyncio task, since the SDK's context managers must end where they began."""

    def __init__(self, settings: ServerSettings) -> None:
        self.ready: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self.users = 0
        self.retired = False
        self._unused = asyncio.Event()
        self._task = asyncio.create_task(self._hold(settings))

    def retire(self) -> None:
        """Take no new calls, and close once other tasks' calls have ended."""
        self.retired = True
        if not self.users:
            self._unused.set()

    def release(self) -> None:
        self.users -= 1
        if self.retired:
            self.retire()

    async def _hold(self, settings: ServerSettings) -> None:
        try:
            with anyio.fail_after(settings.connect_timeout) as deadline:
                async with AsyncExitStack() as stack:
                    client = await _connect(settings, stack)
                    deadline.deadline = math.inf
                    self.ready.set_result(client)
                    await self._unused.wait()
        except Exception as error:
            if self.ready.done():
                logger.warning("An MCP connection ended with an error.", exc_info=True)
            else:
                self.ready.set_exception(error)
        finally:
            self.retired = True


async def _connect(settings: ServerSettings, stack: AsyncExitStack) -> Client:
    if settings.url:
        http = httpx2.AsyncClient(
            headers=settings.headers,
            # Each request has its own deadline.
            timeout=None,
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20),
        )
        await stack.enter_async_context(http)
        transport = streamable_http_client(
            settings.url, http_client=http, keep_open_on_network_error=True
        )
    else:
        command = [_GUARD, os.getpid(), settings.command, *settings.args]
        # The SDK adds only HOME, PATH and the like to `env`, so no key is inherited.
        server = StdioServerParameters(
            command=sys.executable,
            args=["-I", "-S", *map(str, command)],
            env=settings.env,
            cwd=settings.cwd,
        )
        transport = stdio_client(server, errlog=sys.__stderr__ or sys.stderr)
    # A result that misses its declared schema is still what happened, so it is not refused.
    client = Client(transport, cache=None, validate_tool_results=False)
    return await stack.enter_async_context(client)


class Server:
    """Its public methods block, and any number of threads may call them."""

    def __init__(self, name: str, loop: asyncio.AbstractEventLoop) -> None:
        self.name = name
        self.settings = server_settings(name)
        self._loop = loop
        self._connection: _Connection | None = None

    def list_tools(self) -> list[types.Tool]:
        return self._run(self._list_tools())

    def call_tool(
        self, name: str, arguments: dict[str, Any], timeout: float
    ) -> types.CallToolResult:
        """Any exception but Unreachable means that the server may have acted."""
        return self._run(self._call_tool(name, arguments, timeout))

    def close(self) -> None:
        if self._connection:
            self._loop.call_soon_threadsafe(self._connection.retire)

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _list_tools(self) -> list[types.Tool]:
        async with self._answering() as (_, tools):
            return tools

    async def _call_tool(
        self, name: str, arguments: dict[str, Any], timeout: float
    ) -> types.CallToolResult:
        async with self._answering() as (client, _):
            with anyio.fail_after(timeout):
                return await client.call_tool(name, arguments)

    @asynccontextmanager
    async def _answering(self) -> AsyncIterator[tuple[Client, list[types.Tool]]]:
        """A client whose server has just listed its tools.

        Asking first finds a server that died while idle at a point where it is safe to
        reconnect. If the call itself found it, nobody could tell whether the call had run.
        """
        for last_try in (False, True):
            if self._connection is None or self._connection.retired:
                self._connection = _Connection(self.settings)
            connection = self._connection
            reused = connection.ready.done()
            connection.users += 1
            try:
                try:
                    client = await connection.ready
                    with anyio.fail_after(self.settings.timeout):
                        tools = await _all_tools(client)
                except Exception as error:
                    connection.retire()
                    if reused and not last_try:
                        continue
                    logger.warning("The MCP server %s gave no answer.", self.name, exc_info=True)
                    raise Unreachable(
                        f"The MCP server {self.name} is not answering ({_cause(error)})."
                    ) from None
                yield client, tools
                return
            except (TimeoutError, RequestTimeoutError, ConnectionClosedError):
                connection.retire()
                raise
            finally:
                connection.release()


async def _all_tools(client: Client) -> list[types.Tool]:
    tools: list[types.Tool] = []
    cursor = None
    for _ in range(_MAX_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if not (cursor := page.next_cursor):
            return tools
    raise MCPError(types.INTERNAL_ERROR, "The list of tools does not end.")


def _cause(error: BaseException) -> str:
    """Only the class, since the text may quote an address or a header."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return type(error).__name__


class _Process:
    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self.servers: dict[str, Server] = {}
        threading.Thread(target=self.loop.run_forever, name="noeta-mcp", daemon=True).start()


# By process id, since a loop's thread does not survive a fork.
_processes: dict[int, _Process] = {}
_lock = threading.Lock()


def get_server(name: str) -> Server:
    with _lock:
        if (process := _processes.get(os.getpid())) is None:
            process = _processes[os.getpid()] = _Process()
        if name not in process.servers:
            process.servers[name] = Server(name, process.loop)
        return process.servers[name]


@receiver(setting_changed)
def _forget(setting: str, **kwargs: Any) -> None:
    if setting == "NOETA" and (process := _processes.get(os.getpid())):
        with _lock:
            while process.servers:
                process.servers.popitem()[1].close()
