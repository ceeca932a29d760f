import re
import sys
from types import ModuleType

import pytest

from tests.support.pages import PAGES, blocks

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@each_page
def test_the_python_blocks_run(page, transactional_db, tmp_path, monkeypatch):
    """In order, in one module. A block that is a file of a project is only compiled here."""
    module = ModuleType(f"docs_{page.stem}")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.chdir(tmp_path)
    for block in blocks(page):
        if block.language == "python":
            # Padded, so that a traceback names the page's own line.
            code = compile("\n" * block.line + block.text, page, "exec")
            if not block.title:
                exec(code, vars(module))


@each_page
def test_the_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
