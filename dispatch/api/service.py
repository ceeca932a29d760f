"""The routes about the service itself: its health, its schema and the page that shows it."""

from importlib import resources
from typing import Any

from django.conf import settings
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import render
from rest_framework.request import Request
from rest_framework.response import Response

from dispatch import health
from dispatch.api import schema
from dispatch.api.base import ApiView, operation
from dispatch.api.errors import DATABASE_AWAY
from dispatch.client import Client
from dispatch.web import shell

_DOCS_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_SWAGGER = ("drf_spectacular_sidecar", "static/drf_spectacular_sidecar/swagger-ui-dist")
# Served from here, so that the page needs no further app and no host for static files.
_ASSETS = {
    "swagger-ui-bundle.js": (*_SWAGGER, "text/javascript"),
    "swagger-ui.css": (*_SWAGGER, "text/css"),
    "favicon-32x32.png": (*_SWAGGER, "image/png"),
    "docs.js": ("dispatch.api", ".", "text/javascript"),
}


class Health(ApiView):
    @operation("get_health", (200, 503))
    def get(self) -> health.Health:
        """200 while the database answers and a worker is alive, or else 503."""
        return health.check()

    def handle_exception(self, exc: Exception) -> Response:
        # Looking up the token is the first thing to fail.
        if isinstance(exc, DATABASE_AWAY):
            return Response(health.NO_DATABASE)
        return super().handle_exception(exc)

    def finalize_response(self, request: Request, response: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(response.data, health.Health) and not response.data.ok:
            response.status_code = 503
        return super().finalize_response(request, response, *args, **kwargs)


class Schema(ApiView):
    def get(self, request: Request) -> Response:
        from dispatch.api.urls import urlpatterns

        return Response(schema.document(urlpatterns, request.path.removesuffix("schema/")))


@shell.view("GET")
def docs(request: HttpRequest, client: Client) -> HttpResponse:
    header = settings.CSRF_HEADER_NAME.removeprefix("HTTP_").replace("_", "-")
    response = render(request, "noeta/api/docs.html", {"csrf_header": header})
    response["Content-Security-Policy"] = _DOCS_POLICY
    return response


@shell.view("GET")
def docs_asset(request: HttpRequest, client: Client, name: str) -> HttpResponse:
    if name not in _ASSETS:
        raise Http404
    package, folder, media_type = _ASSETS[name]
    data = resources.files(package).joinpath(folder, name).read_bytes()
    return HttpResponse(data, content_type=media_type)
