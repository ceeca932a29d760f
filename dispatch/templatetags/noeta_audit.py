"""Tags and filters of the audit admin. Whatever they take from the log stays text."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import msgspec
from django import template
from django.template import RequestContext
from django.urls import NoReverseMatch, reverse
from django.utils import timezone
from django.utils.html import format_html, format_html_join

from dispatch.web import units
from dispatch.web.text import visible
from ledger.audit import entries, wording
from ledger.canonical import from_micros
from ledger.envelope import Envelope

register = template.Library()
register.filter(units.money)
register.filter(units.count)
register.filter(units.duration)
register.filter(wording.describe)

_LAST_ITEMS = 10


@register.filter
def excerpt(value: object, limit: int = 300) -> str:
    text = str(value)
    shown = visible(text[:limit])
    return f"{shown}… ({len(text) - limit:,} more characters)" if len(text) > limit else shown


@register.filter
def as_json(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()


@register.filter
def json_lines(value: object) -> list[str]:
    """A line for each of a list's last items, or one line for any other value."""
    if not (isinstance(value, list) and value):
        return [as_json(value)]
    earlier = [f"({len(value) - _LAST_ITEMS:,} earlier items)"] if len(value) > _LAST_ITEMS else []
    return earlier + [as_json(item) for item in value[-_LAST_ITEMS:]]


@register.filter
def moment(value: datetime | int) -> str:
    try:
        local = timezone.localtime(from_micros(value) if isinstance(value, int) else value)
    except OverflowError:
        return f"not a time ({value})"
    return f"{local:%Y-%m-%d %H:%M:%S %Z}"


@register.filter
def hexadecimal(digest: bytes | memoryview | str) -> str:
    return digest if isinstance(digest, str) else digest.hex()


def _link(context: RequestContext, page: str, args: list[Any], label: str) -> str:
    """A damaged row may name a place that has no address."""
    site = context.request.current_app
    try:
        url = reverse(f"admin:noeta_dispatch_task_{page}", args=args, current_app=site)
    except NoReverseMatch:
        return label
    return format_html('<a href="{}">{}</a>', url, label)


@register.simple_tag(takes_context=True)
def task_link(context: RequestContext, task_id: str, label: str = "") -> str:
    # Ids begin with the time, so it is their ends that tell them apart.
    return _link(context, "change", [task_id], label or f"…{task_id[-8:]}")


@register.simple_tag(takes_context=True)
def event_link(context: RequestContext, task_id: str, seq: int | None, label: str = "") -> str:
    return "" if seq is None else _link(context, "event", [task_id, seq], label or f"#{seq}")


@register.simple_tag(takes_context=True)
def request_link(context: RequestContext, event: Envelope) -> str:
    """Links to the request that an event made or answered."""
    answers = event.type in ("LLMRequestFinished", "LLMRequestFailed", "ContextCompacted")
    seq = event.seq if event.type == "ContextPlanComposed" else answers and event.causation_id
    return _link(context, "request", [event.task_id, seq], "What the model saw") if seq else ""


@register.simple_tag(takes_context=True)
def blob_link(context: RequestContext, task_id: str, digest: str, label: str = "") -> str:
    return _link(context, "blob", [task_id, digest], excerpt(label or digest))


@register.simple_tag(takes_context=True)
def actor(context: RequestContext, event: Envelope, names: Mapping[str, str]) -> str:
    if name := wording.names_in([event]).get(event.actor) or names.get(event.actor):
        return format_html("<b>{}</b> <small>({})</small>", excerpt(name), excerpt(event.actor))
    if event.actor.startswith("task:"):
        return format_html("task {}", task_link(context, event.actor.removeprefix("task:")))
    return excerpt(event.actor)


@register.simple_tag(takes_context=True)
def marks(context: RequestContext, event: Envelope, stretches: list[entries.Stretch]) -> str:
    """Badges for an event that was rewound or abandoned."""
    badges = [
        (held.kind, event_link(context, event.task_id, held.by))
        for held in entries.holding(event.seq, stretches)
    ]
    return format_html_join(" ", '<span class="badge warn aside">{} by {}</span>', badges)
