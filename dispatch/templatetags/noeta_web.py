"""The filters and tags of the pages' templates."""

from datetime import datetime

import msgspec
from django import template
from django.utils import timezone
from django.utils.html import format_html
from django.utils.safestring import SafeString

from dispatch import clock
from dispatch.web import shell, status, text, units
from ledger.canonical import from_micros

register = template.Library()

for _function in (
    text.markdown,
    text.pretty,
    text.fields,
    text.visible,
    units.money,
    units.count,
    units.duration,
    shell.is_rule_based,
    status.status_of,
):
    register.filter(_function)


@register.filter
def clipped(value: str) -> str:
    return value[: text.MAX_SHOWN_CHARS]


@register.filter
def is_long(value: str) -> bool:
    return len(value) > text.MAX_SHOWN_CHARS


@register.filter
def opening(value: str, size: int) -> str:
    """One line. Django's `truncatechars` reads all of a long text."""
    line = " ".join(value[: size * 2].split())
    return line if len(line) <= size else f"{line[:size].rstrip()}…"


@register.filter
def gist(arguments: str) -> str:
    return text.visible(opening(text.gist(clipped(arguments)), 120))


@register.filter
def as_json(value: object) -> str:
    return text.pretty(msgspec.json.encode(value).decode())


@register.filter
def when(moment: datetime | int) -> SafeString:
    moment = from_micros(moment) if isinstance(moment, int) else moment
    return format_html(
        '<time datetime="{}" title="{}">{}</time>',
        moment.isoformat(timespec="seconds"),
        f"{timezone.localtime(moment):%Y-%m-%d %H:%M:%S %Z}",
        units.distance((clock.now() - moment).total_seconds()),
    )


@register.filter
def badge(described: tuple[str, str]) -> SafeString:
    return format_html('<span class="n-status n-{1}">{0}</span>', *described)


@register.simple_tag
def icon(name: str) -> SafeString:
    return format_html(
        '<svg class="n-icon" aria-hidden="true"><use href="#n-icon-{}"/></svg>', name
    )


@register.simple_tag
def bar(kind: str, left: float, width: float) -> SafeString:
    """SVG, since a strict content security policy forbids style attributes."""
    return format_html(
        '<svg class="n-bar n-{}" aria-hidden="true"><rect x="{}%" width="{}%" height="100%" '
        'rx="2"/></svg>',
        kind,
        f"{left:.2f}",
        f"{width:.2f}",
    )
