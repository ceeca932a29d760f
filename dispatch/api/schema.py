"""The OpenAPI document, from the routes and their operations' type hints."""

import inspect
import re
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from typing import Any

import msgspec
from django.conf import settings
from django.urls import URLPattern

from dispatch import conf
from dispatch.api.base import Operation
from dispatch.api.errors import KEY_HEADER
from dispatch.api.shapes import Error
from dispatch.client.keys import MAX_KEY_CHARS

Json = dict[str, Any]

_ABOUT = (
    "Start, steer and read durable agent tasks. Send `Authorization: Bearer TOKEN`, with a token "
    "from `manage.py noeta token create USER`. The docs page uses your session instead."
)
_MEANINGS = {
    200: "Done.",
    201: "Created.",
    202: "Stored. A worker will record it.",
    400: "A field is missing, unknown or not valid.",
    401: "There is no valid token or session.",
    403: "You lack a permission, or a session's CSRF check failed.",
    404: "It does not exist, or you may not know that it does.",
    409: "The state of the task, ask, key or cluster does not allow this.",
    411: "The body has no Content-Length.",
    413: "Something is over its limit.",
    415: "The body is neither JSON nor multipart.",
    429: "Too many requests. See Retry-After.",
    500: "The task's log is damaged.",
    503: "The database did not answer, or for the health check, no worker is running.",
}
_ANY_FAILS = (400, 401, 429, 503)
_POST_FAILS = (403, 411, 413, 415)
_ID = {"type": "string", "format": "uuid"}
_IN_PATH = {"task_id": _ID, "ask_id": _ID, "hash": {"type": "string", "pattern": "^[0-9a-f]{64}$"}}
_PLACEHOLDER = re.compile(r"<str:(\w+)>")
_BINARY = {"type": "string", "format": "binary"}


def document(patterns: Sequence[URLPattern], base: str) -> Json:
    """`base` is the path under which the patterns are mounted."""
    found = list(_operations(patterns))
    types = _Types([operation for _, _, operation in found])
    paths: dict[str, Json] = {}
    for route, method, operation in found:
        path = base + _PLACEHOLDER.sub(r"{\1}", route)
        paths.setdefault(path, {})[method] = _describe(operation, route, method, types)
    schemes = {
        "token": {"type": "http", "scheme": "bearer"},
        "session": {"type": "apiKey", "in": "cookie", "name": settings.SESSION_COOKIE_NAME},
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Noeta", "version": version("django-noeta"), "description": _ABOUT},
        "security": [{name: []} for name in schemes],
        "paths": paths,
        "components": {"schemas": types.components, "securitySchemes": schemes},
    }


def _operations(patterns: Sequence[URLPattern]) -> Iterator[tuple[str, str, Operation]]:
    for pattern in patterns:
        for method in ("get", "post"):
            handler = getattr(getattr(pattern.callback, "cls", None), method, None)
            if operation := getattr(handler, "operation", None):
                yield str(pattern.pattern), method, operation


class _Types:
    """JSON Schema for all of the operations' types at once, so that they share components."""

    def __init__(self, operations: Sequence[Operation]) -> None:
        used = (each.hints.get(name) for each in operations for name in ("body", "return"))
        kinds = [Error, *dict.fromkeys(filter(None, used))]
        schemas, self.components = msgspec.json.schema_components(
            kinds, ref_template="#/components/schemas/{name}"
        )
        self._schemas = dict(zip(kinds, schemas, strict=True))

    def content(self, kind: Any) -> Json:
        if kind is bytes:
            return {"application/octet-stream": {"schema": _BINARY}}
        return {"application/json": {"schema": self._schemas[kind]}}


def _describe(operation: Operation, route: str, method: str, types: _Types) -> Json:
    hints = operation.hints
    fails = {*_ANY_FAILS, *operation.fails, *(_POST_FAILS if method == "post" else ())}
    if "task_id" in hints:
        fails.add(500)
    outcomes = dict.fromkeys(fails, Error) | dict.fromkeys(operation.statuses, hints["return"])
    described = {
        "operationId": operation.name,
        "summary": inspect.cleandoc(operation.description),
        "tags": [route.partition("/")[0]],
        "parameters": list(_parameters(route, hints)),
        "responses": {
            str(status): {"description": _MEANINGS[status], "content": types.content(kind)}
            for status, kind in sorted(outcomes.items())
        },
    }
    if "body" in hints:
        form = _inline(hints["body"])
        content = types.content(hints["body"])
        if "files" in hints:
            files = {"type": "array", "items": _BINARY, "maxItems": conf.settings().max_files}
            form["properties"]["files"] = files
            content["multipart/form-data"] = {"schema": form}
        described["requestBody"] = {"required": bool(form["required"]), "content": content}
    return described


def _parameters(route: str, hints: Json) -> Iterator[Json]:
    for name in _PLACEHOLDER.findall(route):
        yield {"name": name, "in": "path", "required": True, "schema": _IN_PATH[name]}
    if "query" in hints:
        for name, schema in _inline(hints["query"])["properties"].items():
            about = schema.pop("description", "")
            yield {"name": name, "in": "query", "description": about, "schema": schema}
    if "key" in hints:
        yield {
            "name": KEY_HEADER,
            "in": "header",
            "description": "A repeat with the same key and input has no further effect.",
            "schema": {"type": "string", "minLength": 1, "maxLength": MAX_KEY_CHARS},
        }


def _inline(shape: type) -> Json:
    inline: Json = msgspec.json.schema(shape)["$defs"][shape.__name__]
    return inline
