"""One entry of NOETA["MCP_SERVERS"]."""

import os
import re
from typing import Any, Literal

import msgspec
from django.core.exceptions import ImproperlyConfigured

from dispatch import conf
from dispatch.tools import Approval

_SECRET_NAME = re.compile(r"AUTH(?!OR(?!IZ))|COOKIE|KEY|PASS|SECRET|TOKEN", re.I)
_AUTH_SCHEME = re.compile(r"^(?:Basic|Bearer|Token) ", re.I)
# Hiding shorter values would garble results.
_SHORTEST_SECRET = 8


class ToolSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    effect: Literal["read", "idempotent", "external"] = "external"
    approval: Any = msgspec.UNSET
    timeout: conf.Seconds | None = None


class ServerSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    # These three take strings or paths.
    command: Any = None
    args: tuple[Any, ...] = ()
    cwd: Any = None
    env: dict[str, str] = {}

    url: str | None = None
    headers: dict[str, str] = {}

    # Too low, and a slow call is parked. Too high, and a hung server holds its tasks that long.
    timeout: conf.Seconds = 60
    connect_timeout: conf.Seconds = 30
    approval: Any = "owner"
    tools: dict[str, ToolSettings] = {}

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise ValueError('give either "command" or "url"')
        if self.url and not self.url.startswith(("http://", "https://")):
            raise ValueError('"url" must start with http:// or https://')
        if not all(
            isinstance(part, str | os.PathLike) for part in (self.command or "", *self.args)
        ):
            raise ValueError('"command" is one string or path, and "args" is a list of them')
        if self.approval is None:
            raise ValueError('approval can be waived only for a tool, under "tools"')
        for name in (None, *self.tools):
            self.approval_of(name)

    def without_secrets(self, text: str) -> str:
        """Servers quote their credentials, above all in errors, and their words enter the log."""
        for name, value in (*self.env.items(), *self.headers.items()):
            secret = _AUTH_SCHEME.sub("", value)
            if _SECRET_NAME.search(name) and len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, "[hidden]")
        return text

    def approval_of(self, tool: str | None) -> Approval | None:
        given = self.tools[tool].approval if tool in self.tools else msgspec.UNSET
        by = self.approval if given is msgspec.UNSET else given
        return by if by is None or isinstance(by, Approval) else Approval(by)


def server_settings(name: str) -> ServerSettings:
    """Raises ImproperlyConfigured, whose text holds no value that could be a secret."""
    servers = conf.settings().mcp_servers
    if name not in servers:
        raise ImproperlyConfigured(f'Add "{name}" to NOETA["MCP_SERVERS"].')
    try:
        return msgspec.convert(servers[name], ServerSettings)
    except (msgspec.ValidationError, ImproperlyConfigured) as error:
        raise ImproperlyConfigured(f'NOETA["MCP_SERVERS"]["{name}"] is wrong: {error}') from None
