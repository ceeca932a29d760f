import re
from collections.abc import Callable
from pathlib import Path

import pytest
from django.core import checks
from django.core.management import call_command
from django.db import connection

from dispatch import checks as ours
from dispatch.agents import Agent, ToolContext, tool
from dispatch.testing import ScriptedModel
from dispatch.toolkit.mcp import mcp_tools
from ledger import triggers
from tests.support.processes import ROOT


def found(**options):
    messages = checks.run_checks(tags=["noeta"], **options)
    assert all(message.hint for message in messages)
    return [(message.id, f"{message.msg} {message.hint}") for message in messages]


def only(id):
    ((found_id, text),) = found(databases=[])
    assert found_id == id
    return text


def test_the_bundled_site_is_clean(db):
    assert found(databases=["default"]) == []


@pytest.mark.parametrize("key", ["LEASE_SECS", "lease_seconds"])
def test_an_unknown_key(settings, key):
    settings.NOETA = {key: 5}
    assert "Did you mean 'LEASE_SECONDS'?" in only("noeta.E001")


def test_a_guard_that_cannot_be_imported(settings):
    settings.NOETA = {"GUARDS": ["nowhere.guard"]}
    assert "nowhere" in only("noeta.E002")


def test_a_missing_app(settings):
    settings.INSTALLED_APPS = [name for name in settings.INSTALLED_APPS if name != "django_q"]
    assert "Add 'django_q' to INSTALLED_APPS" in only("noeta.E003")


@pytest.mark.database_free
@pytest.mark.parametrize("name", ["ledger", "knox"])
def test_a_missing_app_that_imports_need(project, name):
    (project.folder / "settings.py").write_text(
        f"from tests.host.project.settings import *\nINSTALLED_APPS.remove({name!r})"
    )
    project.environ |= {"DJANGO_SETTINGS_MODULE": "settings", "PYTHONPATH": str(ROOT)}
    said = project.attempt(*project.manage, "check").stderr
    assert said.endswith(f"Noeta needs {name!r} in INSTALLED_APPS.\n")


def test_an_unsupported_database(monkeypatch):
    monkeypatch.setattr(connection, "vendor", "mysql")
    assert "Use PostgreSQL or SQLite" in only("noeta.E004")


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"transaction_mode": "deferred"}, "transaction_mode DEFERRED"),
        ({"timeout": 5}, "timeout under 30"),
        ({"init_command": "PRAGMA busy_timeout = 5000"}, "busy_timeout under 30"),
        ({"init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL"}, "= normal"),
        ({"init_command": "pragma main.journal_mode('delete')"}, "journal_mode = delete"),
        ({"init_command": "PRAGMA wal_autocheckpoint = 1000"}, "wal_autocheckpoint = 1000"),
    ],
)
def test_unsafe_sqlite_options(monkeypatch, options, named):
    monkeypatch.setattr(connection, "vendor", "sqlite")
    monkeypatch.setitem(connection.settings_dict, "OPTIONS", options)
    assert named in only("noeta.W001")


def test_missing_triggers_are_reported_and_do_not_block_migrate(transactional_db):
    with connection.cursor() as cursor:
        is_sqlite = connection.vendor == "sqlite"
        name = "noeta_event_update" if is_sqlite else "noeta_event_rows ON noeta_event"
        cursor.execute(f"DROP TRIGGER {name}")
    ((id, text),) = found(databases=["default"])
    call_command("migrate", skip_checks=False, verbosity=0)
    assert (id, name.split()[0] in text) == ("noeta.W002", True)
    assert triggers.missing(connection) == []


def test_duplicate_agents():
    Agent("twin")
    Agent("twin")
    assert only("noeta.E005").count(f"{__name__}:") == 2


def untyped(number): ...
def unexpressible(path: re.Scanner): ...


def callback(then: Callable): ...


def misplaced(number: int, ctx: ToolContext): ...


@pytest.mark.parametrize("function", [untyped, unexpressible, callback, misplaced])
def test_a_tool_with_no_schema(function):
    Agent("a", tools=[tool(function)])
    assert function.__name__ in only("noeta.E006")


def test_an_output_with_no_schema():
    Agent("a", output=re.Scanner)
    assert "Scanner" in only("noeta.E006")


def test_an_unknown_model(settings):
    settings.NOETA = {"MODELS": {"default": "gpt-4o"}}
    assert '"gpt-4o" is not an alias' in only("noeta.W005")
    settings.NOETA = {"MODELS": {"quick": "openai:gpt-4o"}}
    Agent("a", model="quik")
    assert "Did you mean 'quick'?" in only("noeta.W005")


def test_an_unknown_subagent():
    Agent("a", subagents=["suport"])
    assert "Did you mean 'support'?" in only("noeta.E007")


def test_an_unknown_mcp_server():
    Agent("a", tools=[mcp_tools("files")])
    assert 'Add "files"' in only("noeta.E008")


def test_an_unknown_permission():
    @tool(approval="shop.aprove_refund")
    def pay() -> None: ...

    Agent("a", tools=[pay], permission="shop.view_order")
    assert "Did you mean 'shop.approve_refund'?" in only("noeta.W003")


def test_a_cost_cap_on_an_unpriced_model(settings):
    settings.NOETA = {}
    Agent("priced", model="anthropic:claude-sonnet-5-6", budget={"cost": 1})
    Agent("unset", model="default", budget={"cost": 1})
    Agent("unpriced", model=ScriptedModel([], price=None), budget={"cost": 1})
    assert "price of scripted is unknown" in only("noeta.W004")


def test_the_settings_page_lists_every_check_and_key():
    page = (ROOT / "docs/settings.md").read_text()
    ids = re.findall(r"noeta\.[EW]\d+", Path(ours.__file__).read_text())
    keys = [name.upper() for name in ours.conf.Settings.__struct_fields__]
    assert [name for name in [*ids, *keys] if f"`{name}`" not in page] == []
