"""What every page shares: signing in, errors and the header."""

import functools
import secrets
from collections.abc import Callable
from typing import Any, NamedTuple

from django.conf import settings
from django.contrib.auth.views import redirect_to_login
from django.db import transaction
from django.http import HttpRequest, HttpResponse, HttpResponseNotAllowed
from django.http.response import HttpResponseBase
from django.shortcuts import redirect, render
from django.urls import NoReverseMatch, is_valid_path, reverse
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt, csrf_protect

from dispatch.agents import registry
from dispatch.client import Client, Conflict, Forbidden, NoetaError, NotFound
from dispatch.models import Worker
from dispatch.policy import tool_calling_policy
from dispatch.web.forms import read_form
from ledger.errors import DamagedLog

View = Callable[..., HttpResponseBase]

MAX_COUNTED_ASKS = 99
_STATUSES = {NotFound: 404, Forbidden: 403, Conflict: 409, DamagedLog: 409}
_TITLES = {404: "Not found", 403: "Not allowed"}


class Header(NamedTuple):
    # The asks that this user may decide, counted up to one past MAX_COUNTED_ASKS.
    asks: int
    staffed: bool

    @classmethod
    def of(cls, client: Client) -> "Header":
        asks = client.asks(decidable=True).order_by()[: MAX_COUNTED_ASKS + 1].count()
        return cls(asks, Worker.objects.live().exists())

    @property
    def badge(self) -> str:
        return f"{MAX_COUNTED_ASKS}+" if self.asks > MAX_COUNTED_ASKS else str(self.asks)


def view(*methods: str) -> Callable[[View], View]:
    """The view is called with the request and the signed-in user's Client."""

    def decorate(function: View) -> View:
        protected = csrf_protect(function)

        @functools.wraps(function)
        def wrapped(request: HttpRequest, **kwargs: Any) -> HttpResponseBase:
            if not (request.user.is_authenticated and request.user.is_active):
                # A form's address cannot be returned to with a GET.
                back = request.get_full_path() if "GET" in methods else reverse("noeta:tasks")
                return redirect_to_login(back, _login_url())
            if ("GET" if request.method == "HEAD" else request.method) not in methods:
                return HttpResponseNotAllowed(methods)
            client = Client(request.user)
            try:
                read_form(request)
                return protected(request, client, **kwargs)
            except (NoetaError, DamagedLog) as error:
                status = status_for(error)
                if is_scripted(request):
                    return HttpResponse(str(error), "text/plain; charset=utf-8", status)
                return page(request, client, "error", {"title": _TITLES.get(status)}, error)

        # Client makes its own transactions, and on SQLite one round a poll would block workers.
        for alias in settings.DATABASES:
            transaction.non_atomic_requests(alias)(wrapped)
        # The check is made above instead. The middleware would read the form before anyone is
        # known to be signed in, and refuse a large one without saying why.
        return never_cache(csrf_exempt(wrapped))

    return decorate


def page(
    request: HttpRequest,
    client: Client,
    name: str,
    context: dict[str, Any],
    error: Exception | None = None,
) -> HttpResponse:
    """With `error`, it is the page of a refused form, which shows what was typed again."""
    if error and is_scripted(request):
        raise error
    is_staff = getattr(request.user, "is_staff", False)
    shared = {
        "header": context.get("header") or Header.of(client),
        "username": client.sender.name,
        "logout_url": url_of("logout") or (is_staff and url_of("admin:logout")),
        "admin_url": is_staff and url_of("admin:index"),
        "nonce": secrets.token_hex(16),
        "error": error,
        "posted": request.POST,
    }
    status = status_for(error) if error else 200
    return render(request, f"noeta/{name}.html", shared | context, status=status)


def done(request: HttpRequest, url: str) -> HttpResponse:
    """The answer to an accepted form. The page's script stays put if it is there already."""
    if is_scripted(request):
        return HttpResponse(status=204, headers={"Location": url})
    return redirect(url)


def is_scripted(request: HttpRequest) -> bool:
    return request.headers.get("X-Requested-With") == "noeta"


def status_for(error: Exception) -> int:
    return _STATUSES.get(type(error), 400)


def is_rule_based(agent: str) -> bool:
    return agent in registry and registry[agent].policy is not tool_calling_policy


def url_of(name: str, *args: object) -> str | None:
    try:
        return reverse(name, args=args)
    except NoReverseMatch:
        return None


def _login_url() -> str:
    """A new project's LOGIN_URL leads nowhere, but its admin can sign people in."""
    url = str(settings.LOGIN_URL)
    if url == "/accounts/login/" and not is_valid_path(url):
        return url_of("login") or url_of("admin:login") or url
    return url
