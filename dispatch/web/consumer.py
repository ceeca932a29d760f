"""A task's socket. It only sends: committed envelopes after `?after=SEQ`, and draft text."""

import asyncio
import io
import logging
from collections.abc import Collection
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

from channels.db import database_sync_to_async
from channels.generic.websocket import AsyncWebsocketConsumer
from django.conf import settings
from django.contrib import auth
from django.core.exceptions import DisallowedHost
from django.core.handlers.asgi import ASGIRequest
from django.db import Error
from rest_framework.exceptions import AuthenticationFailed

from dispatch.api.guards import BearerAuthentication
from dispatch.client import Client, NoetaError
from dispatch.models import Task
from dispatch.web.forms import PositionForm
from ledger.errors import DamagedLog
from ledger.tail import tail

RECHECK_SECONDS = 5
ACCESS_ENDED, LOG_DAMAGED = 4403, 4500

logger = logging.getLogger("noeta.web")


class TaskConsumer(AsyncWebsocketConsumer):  # type: ignore[misc]
    # No layer has this name, which keeps the consumer off the project's own.
    channel_layer_alias = "noeta.none"

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        self.sending: asyncio.Task[None] | None = None
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._stop()

    async def connect(self) -> None:
        self.request = ASGIRequest(self.scope | {"method": "GET"}, io.BytesIO())
        self.task_id = self.scope["task_id"]
        position = PositionForm(self.request.GET)
        if not (position.is_valid() and _is_trusted(self.request)) or await _refused([self]):
            await self.close()
            return
        await self.accept()
        self.sending = asyncio.create_task(self._send_from(position.cleaned_data["after"] or 0))
        _Watch.add(self)

    async def _send_from(self, after: int) -> None:
        try:
            with tail.follow(self.task_id, after) as follower:
                async for frame in follower:
                    await self.send(frame)
        except DamagedLog as damage:
            await self.end(LOG_DAMAGED, f"The log is damaged at seq {damage.seq}.")
        except OSError:
            pass  # The peer has gone, which `disconnect` is about to hear.

    async def end(self, code: int, reason: str) -> None:
        await self.base_send({"type": "websocket.close", "code": code, "reason": reason})

    def revoke(self) -> None:
        self._stop()
        self.sending = asyncio.create_task(self.end(ACCESS_ENDED, "Access has ended."))

    def _stop(self) -> None:
        if self.sending:
            self.sending.cancel()
            _Watch.discard(self)


class _Watch:
    """Checks all of an event loop's sockets again in one go, so that they share a connection."""

    _by_loop: dict[asyncio.AbstractEventLoop, "_Watch"] = {}

    def __init__(self) -> None:
        self._sockets: set[TaskConsumer] = set()
        self._task = asyncio.create_task(self._run())

    @classmethod
    def add(cls, socket: TaskConsumer) -> None:
        loop = asyncio.get_running_loop()
        if loop not in cls._by_loop:
            cls._by_loop[loop] = cls()
        cls._by_loop[loop]._sockets.add(socket)

    @classmethod
    def discard(cls, socket: TaskConsumer) -> None:
        loop = asyncio.get_running_loop()
        if watch := cls._by_loop.get(loop):
            watch._sockets.discard(socket)
            if not watch._sockets:
                cls._by_loop.pop(loop)._task.cancel()

    async def _run(self) -> None:
        while True:
            await asyncio.sleep(RECHECK_SECONDS)
            try:
                refused = await _refused(list(self._sockets))
            except Error as error:
                logger.warning("Sockets will be checked when the database is back: %s", error)
                continue
            except Exception:
                logger.exception("Sockets could not be checked, so they are closed")
                refused = list(self._sockets)
            for socket in self._sockets.intersection(refused):
                socket.revoke()


def _is_trusted(request: ASGIRequest) -> bool:
    """Any page can make a browser send its cookies to a socket, but cannot forge its origin."""
    origin = request.headers.get("Origin", "")
    try:
        is_own = urlsplit(origin).netloc == request.get_host()
        return is_own or origin in settings.CSRF_TRUSTED_ORIGINS or _has_token(request)
    except (DisallowedHost, ValueError):
        return False


def _has_token(request: ASGIRequest) -> bool:
    return request.headers.get("Authorization", "").lower().startswith("bearer ")


def _session_key(request: ASGIRequest) -> str | None:
    return request.COOKIES.get(settings.SESSION_COOKIE_NAME)


@database_sync_to_async  # type: ignore[untyped-decorator]
def _refused(sockets: Collection[TaskConsumer]) -> list[TaskConsumer]:
    tasks = Task.objects.in_bulk({socket.task_id for socket in sockets})
    users: dict[object, Any] = {}
    refused = []
    for socket in sockets:
        request, task = socket.request, tasks.get(socket.task_id)
        credentials = (_session_key(request), request.headers.get("Authorization"))
        if credentials not in users:
            users[credentials] = _user_of(request)
        try:
            client = Client(users[credentials])
            # Most sockets are their tasks' owners', and need no query of their own.
            if not (task and client.can_steer(task)):
                client.task(socket.task_id)
        except NoetaError:
            refused.append(socket)
    return refused


def _user_of(request: ASGIRequest) -> Any:
    if _has_token(request):
        try:
            found = BearerAuthentication().authenticate(request)
        except AuthenticationFailed:
            return None
        return found and found[0]
    request.session = import_module(settings.SESSION_ENGINE).SessionStore(_session_key(request))
    return auth.get_user(request)
