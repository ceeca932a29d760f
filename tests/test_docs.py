import re
import sys
from importlib import import_module
from types import ModuleType

import pytest
from markdown_it import MarkdownIt

from dispatch import checks
from tests.support.pages import PAGES, blocks

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
# tests/host/test_install.py and tests/site/test_readme.py make projects of these, and run them.
PROJECTS = ("integration.md", "tutorial.md")


@each_page
def test_the_python_blocks_run(page, transactional_db, tmp_path, monkeypatch, settings):
    """In order, in one module. A `NOETA` that one of them sets must pass the system checks."""
    module = ModuleType(f"docs_{page.stem}")
    # What the examples assume that the reader has.
    module.DATABASES = {"default": {}}
    monkeypatch.setenv("CRM_TOKEN", "unused")
    monkeypatch.setitem(sys.modules, "shop.models", import_module("noeta_site.shop.models"))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.chdir(tmp_path)
    for block in blocks(page):
        if block.language == "python" and not (block.title and page.name in PROJECTS):
            # Padded, so that a traceback names the page's own line.
            exec(compile("\n" * block.line + block.text, page, "exec"), vars(module))
            settings.NOETA = getattr(module, "NOETA", settings.NOETA)
            assert [
                *checks.settings_are_known(),
                *checks.models_are_known(),
                *checks.mcp_servers_are_described(),
            ] == []


def anchors(page):
    tokens = MarkdownIt().parse(page.read_text())
    headings = (tokens[at + 1] for at, token in enumerate(tokens) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", each.content).lower().replace(" ", "-") for each in headings}


@each_page
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
