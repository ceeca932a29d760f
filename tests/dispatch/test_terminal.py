"""What `noeta run` makes of a model's text."""

import io

import pytest
from django.core.management import call_command

from dispatch.agents import Agent, tool
from dispatch.commands.terminal import harmless
from dispatch.testing import ScriptedModel, call


@pytest.mark.database_free
def test_invisible_characters_are_spelled_out():
    assert harmless("a\u200bb\u200f\u061c\U000e0041") == r"a\u200bb\u200f\u061c\U000e0041"
    assert harmless("👩\u200d💻 می\u200cخواهم") == "👩\u200d💻 می\u200cخواهم"


@pytest.mark.django_db(transaction=True)
def test_a_long_result_with_no_spaces_shows_its_start():
    @tool(effect="read")
    def look() -> str:
        return "漢" * 300

    Agent("a", tools=[look], model=ScriptedModel([call("look"), "Done."]))
    err = io.StringIO()
    call_command("noeta", "run", "a", "Go", stdout=io.StringIO(), stderr=err)
    assert f"a: result: {'漢' * 191}…\n" in err.getvalue()
