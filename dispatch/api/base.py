"""The view that every route extends, and the decorator that makes a method an operation."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NewType, get_type_hints

import msgspec
from django.db import connections, transaction
from django.http import HttpResponse
from django.utils.cache import add_never_cache_headers
from rest_framework import negotiation, permissions, renderers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from dispatch.api import errors, guards, parsing
from dispatch.api.shapes import Input
from dispatch.client import Client

IdempotencyKey = NewType("IdempotencyKey", str)


class JsonRenderer(renderers.BaseRenderer):
    media_type = "application/json"
    format = "json"
    charset = None

    def render(self, data: Any, *args: Any, **kwargs: Any) -> bytes:
        return msgspec.json.encode(data)


class AlwaysJson(negotiation.DefaultContentNegotiation):
    def select_renderer(self, request: Request, renderers: Any, format_suffix: Any = None) -> Any:
        return renderers[0], renderers[0].media_type


class ApiView(APIView):
    authentication_classes = [guards.BearerAuthentication, guards.SessionAuthentication]
    permission_classes = [permissions.IsAuthenticated]
    throttle_classes = [guards.Throttle]
    parser_classes = [parsing.JsonParser, parsing.MultipartParser]
    renderer_classes = [JsonRenderer]
    content_negotiation_class = AlwaysJson
    versioning_class = None
    metadata_class = None
    http_method_names = ["get", "head", "post"]
    # This keeps the routes out of a host's own schema.
    schema = None

    @classmethod
    def as_view(cls, **initkwargs: Any) -> Any:
        """Each verb commits by itself. On SQLite, ATOMIC_REQUESTS would lock for every read."""
        view = super().as_view(**initkwargs)
        for alias in connections:
            view = transaction.non_atomic_requests(alias)(view)
        return view

    @functools.cached_property
    def client(self) -> Client:
        return Client(self.request.user)

    def get_exception_handler(self) -> Any:
        return errors.respond

    def finalize_response(self, request: Request, response: Any, *args: Any, **kwargs: Any) -> Any:
        add_never_cache_headers(response)
        response["X-Content-Type-Options"] = "nosniff"
        return super().finalize_response(request, response, *args, **kwargs)


@dataclass(frozen=True)
class Operation:
    name: str
    description: str
    # Those that come with the return value. The first is the usual one.
    statuses: Sequence[int]
    # The statuses that it may fail with, beyond those that any operation may.
    fails: Sequence[int]
    # By parameter: "query", "body", "files", "key" and "return".
    hints: dict[str, Any]


def operation(
    name: str, status: int | tuple[int, ...] = 200, fails: Sequence[int] = ()
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A method's parameters say what it takes, so the schema cannot drift from the checks."""

    def decorate(method: Callable[..., Any]) -> Callable[..., Any]:
        hints = get_type_hints(method)
        statuses = (status,) if isinstance(status, int) else status

        def handle(view: ApiView, request: Request, **given: Any) -> HttpResponse:
            query = parsing.read(request.query_params, hints.get("query", Input))
            if "query" in hints:
                given["query"] = query
            if request.method == "POST":
                body = parsing.read_body(request, hints.get("body", Input), "files" in hints)
                if "body" in hints:
                    given["body"] = body
            if "files" in hints:
                given["files"] = request.FILES.getlist("files")
            if "key" in hints:
                given["key"] = request.headers.get(errors.KEY_HEADER)
            result = method(view, **given)
            return _download(result) if isinstance(result, bytes) else Response(result, statuses[0])

        handle.operation = Operation(name, method.__doc__ or "", statuses, fails, hints)  # type: ignore[attr-defined]
        return handle

    return decorate


def _download(data: bytes) -> HttpResponse:
    """Whatever the bytes are, a browser saves them and never shows or runs them."""
    headers = {
        "Content-Disposition": "attachment",
        "Content-Security-Policy": "default-src 'none'; sandbox",
    }
    return HttpResponse(data, content_type="application/octet-stream", headers=headers)
