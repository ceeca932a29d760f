"""The `NOETA` setting, read on first use."""

import functools
from typing import Annotated, Any

import msgspec
from django.conf import settings as django_settings
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver

Count = Annotated[int, msgspec.Meta(ge=1)]
Seconds = Annotated[float, msgspec.Meta(gt=0)]


class Settings(msgspec.Struct, frozen=True, rename="upper"):
    """Unknown keys are reported by a system check."""

    # Aliases, each for a provider object or a string such as "anthropic:NAME".
    models: dict[str, Any] = {}
    mcp_servers: dict[str, dict[str, Any]] = {}
    # Dotted paths.
    observers: tuple[str, ...] = ()
    guards: tuple[str, ...] = ()

    # Too low, and a pause costs a worker its tasks. Too high, and a crash stalls them.
    lease_seconds: Annotated[float, msgspec.Meta(ge=0.5)] = 15
    shutdown_grace_seconds: Annotated[float, msgspec.Meta(ge=0)] = 10
    processes: Count = 1
    tasks_per_process: Count = 500
    # For each process. A tool holds one from its first query until it returns.
    tool_connections: Count = 6

    max_text_chars: Count = 1_000_000
    max_file_bytes: Count = 20 * 2**20
    max_files: Count = 20
    max_json_depth: Count = 64

    # For each user. They are counted in Django's default cache.
    api_reads_per_minute: Count = 1200
    api_writes_per_minute: Count = 300
    email_asks: bool = False
    # Such as "https://example.com". Emails have no link without it.
    site_url: str = ""


@functools.cache
def settings() -> Settings:
    try:
        return msgspec.convert(getattr(django_settings, "NOETA", {}), Settings)
    except msgspec.ValidationError as error:
        raise ImproperlyConfigured(f"The NOETA setting is wrong: {error}") from None


@receiver(setting_changed)
def _forget(setting: str, **kwargs: Any) -> None:
    if setting == "NOETA":
        settings.cache_clear()
