"""Who is calling, and how often."""

import re
from typing import Any

from knox.auth import TokenAuthentication
from rest_framework import authentication, exceptions, permissions, throttling
from rest_framework.request import Request

from dispatch import conf


class BearerAuthentication(TokenAuthentication):  # type: ignore[misc]
    def authenticate_header(self, request: Request) -> str:
        return "Bearer"

    def authenticate_credentials(self, token: bytes) -> Any:
        # Knox would pass any bytes on, and not all of them can be decoded or queried.
        if not re.fullmatch(rb"[!-~]+", token):
            raise exceptions.AuthenticationFailed("Invalid token.")
        return super().authenticate_credentials(token)

    def renew_token(self, auth_token: Any) -> None:
        """A token ends when it was said to, even if the host's knox refreshes its own."""


class SessionAuthentication(authentication.SessionAuthentication):
    def enforce_csrf(self, request: Request) -> None:
        try:
            super().enforce_csrf(request)
        except exceptions.PermissionDenied as denied:
            raise exceptions.PermissionDenied(str(denied), "csrf_failed") from None


class Throttle(throttling.SimpleRateThrottle):
    """For each user, reads apart from writes, so that polling never blocks a cancel."""

    def __init__(self) -> None:
        self.duration = 60

    def allow_request(self, request: Request, view: Any) -> bool:
        limits, reading = conf.settings(), request.method in permissions.SAFE_METHODS
        self.scope = "noeta_read" if reading else "noeta_write"
        self.num_requests = limits.api_reads_per_minute if reading else limits.api_writes_per_minute
        self.rate = f"{self.num_requests}/min"
        return super().allow_request(request, view)

    def get_cache_key(self, request: Request, view: Any) -> str:
        return self.cache_format % {"scope": self.scope, "ident": request.user.pk}
