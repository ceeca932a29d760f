"""The code blocks of the README and the docs."""

import re
from typing import NamedTuple

from markdown_it import MarkdownIt

from tests.support.processes import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


class Block(NamedTuple):
    language: str
    # The file of a project that it belongs in, from `title="..."`.
    title: str | None
    line: int
    text: str


def blocks(page):
    for token in MarkdownIt().parse(page.read_text()):
        if token.type == "fence":
            title = re.search(r'title="(.+?)"', token.info)
            language = token.info.partition(" ")[0]
            yield Block(language, title and title[1], token.map[0] + 1, token.content)


def apply(page, project):
    """Add each titled block to the end of its file, as a reader is told to."""
    for block in blocks(page):
        if block.title:
            path = project / block.title
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("a") as file:
                file.write(f"\n{block.text}")
