"""System checks. docs/settings.md lists their ids. They import no vendor's SDK."""

import difflib
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import msgspec
from django import db as django_db
from django.apps import apps
from django.conf import settings
from django.contrib.auth import get_permission_codename
from django.core import checks
from django.core.checks import CheckMessage, Error, Warning
from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string

from dispatch import agents, conf
from dispatch.providers import registry
from dispatch.providers.base import ProviderError
from dispatch.toolkit.mcp import McpTools
from dispatch.toolkit.mcp_settings import server_settings
from dispatch.tools import ATOMIC_TIMEOUT
from ledger import db, triggers
from ledger.apps import SUPPORTED_VENDORS
from ledger.messages import Usage

Findings = Iterator[CheckMessage]

REQUIRED_APPS = ("django.contrib.auth", "django.contrib.contenttypes", "django_q")
# The values of each SQLite pragma that lose nothing in a crash, with several processes writing.
_SAFE_PRAGMAS = {
    "journal_mode": ("wal",),
    "synchronous": ("full", "extra", "2", "3"),
    "locking_mode": ("normal",),
    "wal_autocheckpoint": ("0",),
}
# An atomic tool may hold the write lock for this long.
_LEAST_BUSY_SECONDS = int(ATOMIC_TIMEOUT)


def _check(find: Callable[[], Findings]) -> Callable[[], Findings]:
    checks.register(lambda **kwargs: list(find()), "noeta")
    return find


def _suggestion(wrong: str, known: Iterable[str], otherwise: str) -> str:
    close = difflib.get_close_matches(wrong, list(known), 1)
    return f"Did you mean {close[0]!r}?" if close else otherwise


@_check
def settings_are_known() -> Findings:
    known = [field.encode_name for field in msgspec.structs.fields(conf.Settings)]
    for key in getattr(settings, "NOETA", {}):
        if key not in known:
            hint = _suggestion(key.upper(), known, f"The keys are {', '.join(known)}.")
            yield Error(f"NOETA has an unknown key, {key!r}.", hint, id="noeta.E001")
    for path in conf.settings().guards:
        try:
            import_string(path)
        except ImportError as error:
            hint = "Each entry is the dotted path of a function."
            yield Error(f'NOETA["GUARDS"]: {error}', hint, id="noeta.E002")


@_check
def apps_are_installed() -> Findings:
    for name in REQUIRED_APPS:
        if not apps.is_installed(name):
            hint = f"Add {name!r} to INSTALLED_APPS, then run `manage.py migrate`."
            yield Error(f"Noeta needs the app {name}.", hint, id="noeta.E003")


@_check
def database_is_safe() -> Findings:
    connection = db.current()
    if connection.vendor not in SUPPORTED_VENDORS:
        hint = "Use PostgreSQL or SQLite for the database that holds Noeta's tables."
        yield Error(f"Noeta does not run on {connection.display_name}.", hint, id="noeta.E004")
    elif connection.vendor == "sqlite":
        for option in _unsafe_sqlite_options(connection.settings_dict["OPTIONS"]):
            yield Warning(
                f"With SQLite's {option}, workers can fail or a crash can lose committed work.",
                f"Remove it from DATABASES[{connection.alias!r}]['OPTIONS']. "
                "Noeta gives a safe value to whatever is left unset.",
                id="noeta.W001",
            )


def _unsafe_sqlite_options(options: dict[str, Any]) -> Iterator[str]:
    if (options.get("transaction_mode") or "").upper() == "DEFERRED":
        yield "transaction_mode DEFERRED"
    if options.get("timeout", _LEAST_BUSY_SECONDS) < _LEAST_BUSY_SECONDS:
        yield f"timeout under {_LEAST_BUSY_SECONDS} seconds"
    command = options.get("init_command", "").lower()
    for name, value in re.findall(r"(\w+)\s*[=(]\s*['\"]?(\w+)", command):
        if name == "busy_timeout" and value.isdigit() and int(value) < _LEAST_BUSY_SECONDS * 1000:
            yield f"busy_timeout under {_LEAST_BUSY_SECONDS} seconds"
        elif name in _SAFE_PRAGMAS and value not in _SAFE_PRAGMAS[name]:
            yield f"{name} = {value}"


@checks.register(checks.Tags.database, "noeta")
def triggers_are_there(databases: Any = None, **kwargs: Any) -> list[CheckMessage]:
    """Only a warning, since an error would block the `migrate` that mends it."""
    connection = db.current()
    if connection.alias not in (databases or ()) or connection.vendor not in SUPPORTED_VENDORS:
        return []
    # Whoever wanted the database says more clearly that it is away.
    with suppress(django_db.OperationalError):
        is_migrated = "noeta_event" in connection.introspection.table_names()
        if is_migrated and (missing := triggers.missing(connection)):
            problem = f"The log is open to changes. It lacks the triggers {', '.join(missing)}."
            return [Warning(problem, "`manage.py migrate` installs them.", id="noeta.W002")]
    return []


@_check
def agents_are_sound() -> Findings:
    for name, agent in agents.registry.items():
        if len(places := sorted(agents.definitions.get(name, ()))) > 1:
            problem = f"The agent is defined more than once: {', '.join(places)}."
            yield Error(problem, "Give each agent its own name.", name, "noeta.E005")
        for tool in agent.fixed_tools:
            try:
                _ = tool.schema
            except ImproperlyConfigured as error:
                hint = "Give each parameter a type hint that JSON can express."
                yield Error(
                    f"The tool {tool.name} has no schema. {error}", hint, name, "noeta.E006"
                )
        try:
            _ = agent.output_shape and agent.output_shape.schema
        except ImproperlyConfigured as error:
            hint = "Use a dataclass, a Pydantic model or a msgspec Struct."
            yield Error(str(error), hint, name, "noeta.E006")
        for missing in sorted(set(agent.subagent_names) - agents.registry.keys()):
            hint = _suggestion(missing, agents.registry, "Define it in an app's agents.py.")
            yield Error(f"There is no subagent named {missing!r}.", hint, name, "noeta.E007")


@_check
def permissions_exist() -> Findings:
    """A warning, since a project may make permissions that no model declares."""
    known = set()
    for model in apps.get_models():
        meta = model._meta
        codes = [get_permission_codename(action, meta) for action in meta.default_permissions]
        known |= {f"{meta.app_label}.{code}" for code in [*codes, *dict(meta.permissions)]}
    for name, agent in agents.registry.items():
        approvers = {tool.approval.by for tool in agent.fixed_tools if tool.approval}
        for missing in sorted({agent.permission, *approvers} - {"owner"} - known):
            problem = f"No model declares the permission {missing!r}, so only superusers have it."
            hint = _suggestion(missing, known, "Add it to a model's Meta.permissions.")
            yield Warning(problem, hint, name, "noeta.W003")


@_check
def models_are_known() -> Findings:
    """A project may well have no default: its agents may name their models, or use none."""
    aliases = conf.settings().models
    named = {agent.model for agent in agents.registry.values() if isinstance(agent.model, str)}
    for model in sorted(aliases.keys() | (named - {"default"})):
        try:
            registry.resolve(model)
        except ProviderError as error:
            hint = _suggestion(model, aliases.keys() - {model}, "Its tasks would stop.")
            yield Warning(error.detail, hint, id="noeta.W005")


@_check
def cost_caps_have_prices() -> Findings:
    for name, agent in agents.registry.items():
        if agent.caps and agent.caps.cost is not None:
            # A model that is not set up stops its tasks with advice of its own.
            with suppress(ProviderError):
                provider = registry.resolve(agent.model)
                if provider.cost(Usage(1, 1)) is None:
                    problem = f"The budget caps cost, but the price of {provider.name} is unknown."
                    hint = "Give its provider a `price`, or cap tokens instead."
                    yield Warning(problem, hint, name, "noeta.W004")


@_check
def mcp_servers_are_described() -> Findings:
    tools = (tool for agent in agents.registry.values() for tool in agent.tools)
    used = {tool.server for tool in tools if isinstance(tool, McpTools)}
    for name in sorted(used | conf.settings().mcp_servers.keys()):
        try:
            server_settings(name)
        except ImproperlyConfigured as error:
            hint = 'A server has a "command" or a "url".'
            yield Error(str(error), hint, id="noeta.E008")
