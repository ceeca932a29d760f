"""The site with no sockets, as it is under WSGI."""

from django.core.wsgi import get_wsgi_application
from uvicorn.middleware.wsgi import WSGIMiddleware

_site = WSGIMiddleware(get_wsgi_application())


async def application(scope, receive, send):
    if scope["type"] == "http":
        await _site(scope, receive, send)
    else:
        await send({"type": "websocket.close"})
