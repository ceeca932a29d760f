"""Turning text that people, models and tools wrote into something safe and easy to read."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec
import nh3
from django.template.defaultfilters import pluralize
from django.utils.safestring import SafeString, mark_safe
from markdown_it import MarkdownIt
from markdown_it.token import Token

# Longer text is cut short on a task's page, with a link to all of it.
MAX_SHOWN_CHARS = 20_000

# Controls, zero-width and reordering marks and tag characters: a model reads them, a person can't.
_UNSEEN = re.compile(
    "[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2060-\u2069\ufeff\U000e0000-\U000e007f]"
)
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


def gist(arguments: str) -> str:
    """The arguments for a card's one line, where a list of objects is only counted."""
    return ", ".join(f"{name}: {_counted(value)}" for name, value in fields(arguments))


def _counted(value: str) -> str:
    try:
        items = msgspec.json.decode(value, type=list[dict[str, msgspec.Raw]])
    except (msgspec.DecodeError, RecursionError):
        return value
    return f"{len(items)} item{pluralize(items)}"


def visible(text: str) -> str:
    """Spells out the characters that could make an approver or an auditor misread the text."""
    return _UNSEEN.sub(lambda found: f"⟨U+{ord(found[0]):04X}⟩", text)
