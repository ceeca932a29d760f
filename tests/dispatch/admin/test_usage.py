from datetime import timedelta
from decimal import Decimal

import pytest

from dispatch.admin import usage
from dispatch.agents import Agent
from dispatch.client import Client
from dispatch.models import Task
from dispatch.providers.base import ProviderError, Reply
from dispatch.testing import ScriptedModel, call, run_until_idle
from dispatch.toolkit import sleep
from ledger.messages import Usage
from tests.dispatch.admin.helpers import body, text, url
from tests.dispatch.engine.helpers import run

REFUND_COST = Decimal("0.034")


@pytest.fixture
def used(refunded, make_user, clock):
    """A priced task, and two days later an unpriced one that waits an hour and then fails."""
    clock.advance(timedelta(days=2))
    nap = Reply("", (call("sleep", seconds=3600),), usage=Usage(100, 5))
    model = ScriptedModel([nap, ProviderError("authentication", "No.")], name="local", price=None)
    run(Client(make_user("zoe", "start_task")), model, tools=[sleep])
    clock.advance(3600)
    run_until_idle()


@pytest.mark.parametrize(
    ("by", "labels"),
    [("agent", ["desk", "a"]), ("model", ["test-model", "local"]), ("user", ["owner", "zoe"])],
)
def test_each_grouping_adds_up(get, used, by, labels):
    page = get(url("usagereport"), by=by)
    priced, unpriced = page.context["lines"]
    assert [priced.label, unpriced.label] == labels
    assert (priced.cost, priced.tokens, priced.calls, priced.failures) == (REFUND_COST, 2770, 3, 0)
    assert (unpriced.unpriced, unpriced.tokens, unpriced.failures) == (1, 105, 1)
    assert f"{labels[1]} unknown 1 1 100 0 5 1 1 h 0 min" in text(page)
    assert "Total $0.0340 + unknown" in text(page)


def test_days_without_use_keep_their_place_in_the_charts(get, used):
    page = get(url("usagereport"))
    cost, tokens, _, _ = page.context["charts"]
    assert len(tokens.marks) == 30
    assert [mark.size for mark in tokens.marks if mark.size] == [100, 3.79]
    assert [mark.value.text for mark in cost.marks if mark.value.partial] == ["unknown"]
    assert "1 of 4 model calls have no known price" in text(page)


def test_filters_apply_to_the_page_and_its_csv(get, used, clock):
    for query in ({"agent": "desk"}, {"model": "test-model"}, {"owner": "owner"}):
        assert get(url("usagereport"), **query).context["total"].tokens == 2770
        assert len(body(get(url("usagereport_csv"), **query)).splitlines()) == 2
    clock.advance(timedelta(days=40))
    assert "Nothing was used" in text(get(url("usagereport")))


def test_imported_tasks_are_counted_apart(get, used, refunded):
    Task.objects.filter(pk=refunded).update(imported=True)
    assert get(url("usagereport")).context["total"].tokens == 105
    assert get(url("usagereport"), source="imported").context["total"].tokens == 2770


def test_a_childs_use_is_counted_once(get, noeta):
    Agent("child", model=ScriptedModel([Reply("Done.", usage=Usage(10, 0))]))
    delegate = call("delegate", tasks=[{"agent": "child", "goal": "Go"}])
    script = [Reply("", (delegate,), usage=Usage(100, 0)), Reply("Done.", usage=Usage(1000, 0))]
    run(noeta, script, subagents=["child"])
    assert get(url("usagereport")).context["total"].tokens == 1110


def test_small_groups_and_deleted_users_stay_in_the_total(get, used, owner, monkeypatch):
    monkeypatch.setattr(usage, "_MAX_GROUPS", 1)
    owner.delete()
    context = get(url("usagereport"), by="user").context
    assert [line.label for line in context["lines"]] == ["(none or deleted)", "(1 others)"]
    assert context["total"].tokens == 2875
