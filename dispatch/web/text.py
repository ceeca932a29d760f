"""Turning text that people, models and tools wrote into something safe and easy to read."""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import msgspec
import nh3
from django.utils.safestring import SafeString, mark_safe
from markdown_it import MarkdownIt
from markdown_it.token import Token

# Longer text is cut short on a task's page, with a link to all of it.
MAX_SHOWN_CHARS = 20_000

_DECEPTIVE = re.compile("[\x00-\x08\x0b-\x1f\u200b\u202a-\u202e\u2066-\u2069]")
_markdown = MarkdownIt("js-default", {"breaks": True})
# No tag here can fetch anything. Headings rank below the page's own.
_cleaner = nh3.Cleaner(
    tags={
        *("p", "br", "hr", "h3", "blockquote", "pre", "code", "em", "strong", "s", "a"),
        *("ul", "ol", "li", "table", "thead", "tbody", "tr", "th", "td"),
    },
    attributes={"a": {"href"}, "ol": {"start"}},
    set_tag_attribute_values={"table": {"tabindex": "0"}},
    url_schemes={"http", "https", "mailto"},
    url_relative="deny",
    link_rel="noopener noreferrer nofollow",
)


def _heading(renderer: Any, tokens: Sequence[Token], index: int, *context: Any) -> str:
    return "<h3>" if tokens[index].nesting > 0 else "</h3>"


_markdown.add_render_rule("heading_open", _heading)
_markdown.add_render_rule("heading_close", _heading)
# An image becomes a link, so that a reply cannot make the browser call another site.
_markdown.disable("image")


def markdown(text: str) -> SafeString:
    return mark_safe(_cleaner.clean(_markdown.render(text)))


def pretty(text: str) -> str:
    """JSON indented with its numbers and order untouched. Other text stays as it is."""
    try:
        laid_out = msgspec.json.format(text, indent=2)
    except (msgspec.DecodeError, RecursionError):
        return text
    # Indenting deeply nested JSON would multiply its size.
    return laid_out if len(laid_out) <= 10 * len(text) else text


def fields(arguments: str) -> list[tuple[str, str]]:
    """Each argument's name and value, or the whole text if it is not a JSON object."""
    try:
        raw = msgspec.json.decode(arguments.strip() or "{}", type=dict[str, msgspec.Raw])
        texts = {name: bytes(value).decode() for name, value in raw.items()}
        return [
            (name, msgspec.json.decode(text) or text if text[0] == '"' else pretty(text))
            for name, text in texts.items()
        ]
    except (msgspec.DecodeError, RecursionError):
        return [("as written", arguments)]


def visible(text: str) -> str:
    """Spells out the controls that could make an approver misread a call's arguments."""
    return _DECEPTIVE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def dollars(cost: Decimal, unpriced: int = 0) -> str:
    """A call with no known price is never counted as free."""
    if unpriced and not cost:
        return "unknown"
    if 0 < cost < Decimal("0.0001"):
        known = "< $0.0001"
    else:
        known = f"${cost:,.2f}" if cost >= 1 or cost == round(cost, 2) else f"${cost:.4f}"
    return f"{known} + unknown" if unpriced else known


def duration(micros: int) -> str:
    seconds = micros / 1e6
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms" if micros >= 1000 else "< 1 ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days} d {hours} h"
    return f"{hours} h {minutes} min" if hours else f"{minutes} min {rest} s"


def distance(seconds: float) -> str:
    """How long ago, or how far ahead if negative."""
    for unit, size in (("d", 86_400), ("h", 3600), ("min", 60)):
        if count := int(abs(seconds) // size):
            return f"{count} {unit} ago" if seconds > 0 else f"in {count} {unit}"
    return "just now" if seconds > -1 else "in under a minute"
