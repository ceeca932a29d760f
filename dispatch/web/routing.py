"""A project's one ASGI line: `application = with_sockets(get_asgi_application())`.

An asgi.py imports this before Django is set up, so it imports no model until it is called.
"""

from collections.abc import Awaitable, Callable
from typing import Any

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIHandler, get_script_prefix
from django.urls import Resolver404, resolve
from django.utils import translation

Application = Callable[[Any, Any, Any], Awaitable[None]]


def with_sockets(application: Application) -> Application:
    """Serve tasks' sockets under the pages' own prefix, and pass all else to `application`."""
    from dispatch.web.consumer import TaskConsumer

    consumer = TaskConsumer.as_asgi()

    async def routed(scope: dict[str, Any], receive: Any, send: Any) -> None:
        if scope["type"] == "websocket":
            if "/ws/tasks/" in scope["path"] and (task_id := await _task_of(scope)):
                return await consumer(scope | {"task_id": task_id}, receive, send)  # type: ignore[no-any-return]
            if isinstance(application, ASGIHandler):
                # Django's own handler would raise.
                await receive()
                return await send({"type": "websocket.close"})  # type: ignore[no-any-return]
        return await application(scope, receive, send)

    return routed


@sync_to_async
def _task_of(scope: dict[str, Any]) -> str | None:
    path = scope["path"].removeprefix(get_script_prefix(scope).rstrip("/"))
    try:
        with translation.override(translation.get_language_from_path(path)):
            match = resolve(path)
    except Resolver404:
        return None
    is_ours = match.app_names[-1:] == ["noeta"] and match.url_name == "socket"
    return str(match.kwargs["task_id"]) if is_ours else None
