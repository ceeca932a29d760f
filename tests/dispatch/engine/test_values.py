import datetime
import enum
import json
import uuid
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

import pytest
from django.contrib.auth.models import User
from django.core.exceptions import ImproperlyConfigured
from django.utils.safestring import mark_safe
from django.utils.translation import gettext_lazy

from dispatch.agents import Agent, ToolContext, tool
from dispatch.client import Invalid
from dispatch.testing import call, run_until_idle
from ledger import db, triggers
from ledger.errors import DamagedLog
from ledger.messages import ToolCall
from ledger.models import Event
from tests.dispatch.engine.helpers import Spy, results, run, texts


@tool(effect="read")
def echo(text: str) -> str:
    return text


class Colour(enum.Enum):
    RED = "red"


def returning(value, effect="external"):
    runs = []

    @tool(effect=effect)
    def give() -> object:
        runs.append(1)
        return value() if callable(value) else value

    return give, runs


@pytest.mark.parametrize(
    ("given", "kept"), [("a\0b", "a\0b"), ("x\ud83d", "x\ufffd"), ("\U0001f600", "\U0001f600")]
)
def test_awkward_text_survives_in_goals_arguments_results_and_answers(noeta, given, kept):
    give, _ = returning(given)
    calls = [ToolCall("", "echo", json.dumps({"text": given})), call("give")]
    task = run(noeta, [calls, given], goal=given, tools=[echo, give])

    assert noeta.messages(task)[0].text == kept
    assert texts(noeta, task) == [kept, kept]
    assert noeta.state(task).answer == kept


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (Decimal("0.10"), "0.10"),
        ({"total": Decimal("12345678901234567890.01")}, '{"total": "12345678901234567890.01"}'),
        ([datetime.datetime(2026, 1, 2, tzinfo=datetime.UTC)], '["2026-01-02T00:00:00Z"]'),
        ([uuid.UUID(int=1)], '["00000000-0000-0000-0000-000000000001"]'),
        ({"c": Colour.RED}, '{"c": "red"}'),
        ({3}, "[3]"),
        (gettext_lazy("Yes"), "Yes"),
        ([mark_safe("<b>")], '["<b>"]'),
        ({1: None}, '{"1": null}'),
        (lambda: User.objects.values("username"), '[{"username": "owner"}]'),
    ],
)
def test_results_are_encoded_and_replay_as_they_were_shown(noeta, value, shown):
    model = Spy([call("give"), "Done."])
    task = run(noeta, model, tools=[returning(value)[0]])

    assert model.requests[1].messages[-1].text == shown
    assert texts(noeta, task) == [shown]


@pytest.mark.parametrize("effect", ["external", "atomic"])
@pytest.mark.parametrize("value", [lambda: User.objects.get(), lambda: User.objects.all(), object])
def test_an_unencodable_result_leaks_nothing_and_is_not_run_again(noeta, owner, value, effect):
    give, runs = returning(value, effect)
    task = run(noeta, [call("give"), "Done."], tools=[give])

    assert texts(noeta, task)[0].startswith("The tool ran, but")
    assert not Event.objects.filter(payload__contains=owner.password).exists()
    assert (runs, noeta.state(task).status) == ([1], "completed")


def test_a_huge_result_is_kept_whole_and_paged(noeta):
    whole = "é" * 2_500_000 + "the end"

    def script(request):
        last = request.messages[-1]
        if last.whole:
            return call("read", name=last.whole.name, offset=2_499_999)
        return last.text if last.role == "tool" else call("give")

    task = run(noeta, script, tools=[returning(whole)[0]])

    first = results(noeta, task)[0]
    assert len(first.text.encode()) <= 50_000
    assert "of 2500007 characters" in first.text
    assert noeta.content(task, first.whole.ref.hash).decode() == whole
    assert noeta.state(task).answer == "éthe end"
    assert max(len(event.stored.encode()) for event in noeta.events(task)) <= 4096


def test_argument_order_survives_a_reload(noeta):
    @tool(effect="read")
    def pair(zebra: int, a: int) -> int:
        return zebra + a

    model = Spy([ToolCall("", "pair", '{"zebra":1,"a":2}'), "Three.", "Still."])
    task = run(noeta, model, conversation=True, tools=[pair])
    noeta.send(task, "Sure?")
    run_until_idle()

    before, after = model.requests[1:]
    assert after.messages[: len(before.messages)] == before.messages
    assert after.messages[1].calls[0].arguments == '{"zebra":1,"a":2}'


def test_one_damaged_row_stops_only_its_task(noeta):
    Agent("a", model=Spy(["Done."]))
    bad, good = noeta.start("a", "Bad"), noeta.start("a", "Good")
    with triggers.deletes_allowed(db.current()):
        Event.objects.filter(task=bad, seq=2).delete()
    run_until_idle()

    assert {task.id: task.status for task in noeta.tasks()}[good] == "completed"
    assert "seq 2" in noeta.task(bad).problem
    assert Event.objects.filter(task=bad).count() == 1
    with pytest.raises(DamagedLog):
        noeta.state(bad)


def test_the_schema_comes_from_hints_and_the_docstring():
    @dataclass
    class Line:
        sku: str

    @tool
    def order(ctx: ToolContext, lines: list[Line], json: Literal["a", "b"] = "a") -> None:
        """Place an order.

        Args:
            lines: What to buy.
        """

    schema = json.loads(order.schema.parameters)
    assert order.schema.description == "Place an order."
    assert (list(schema["properties"]), schema["required"]) == (["lines", "json"], ["lines"])
    assert schema["properties"]["lines"]["description"] == "What to buy."
    assert order.signature.parse('{"lines": [{"sku": "x"}]}') == {"lines": [Line("x")], "json": "a"}


def test_bad_definitions_are_refused():
    async def later() -> None: ...

    for build in (
        lambda: tool(effect="write")(later),
        lambda: tool(effect="atomic")(later),
        lambda: tool(approval="boss")(later),
        lambda: tool(lambda x: x),
        lambda: tool(name="untyped")(lambda x: x).schema,
        lambda: Agent("a", tools=[later]),
        lambda: Agent("a", tools=[echo, echo]),
        lambda: Agent("a", budget={"dollars": 1}),
    ):
        with pytest.raises(ImproperlyConfigured):
            build()


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"goal": " "}, "goal"),
        ({"goal": 7}, "goal"),
        ({"goal": "x" * 1_000_001}, "goal"),
        ({"agent": "nobody"}, "agent"),
        ({"context": {"x": float("nan")}}, "context"),
        ({"context": json.loads("[" * 65 + "]" * 65)}, "context"),
        ({"context": {"user": User()}}, "context"),
        ({"subject": User()}, "subject"),
        ({"key": ""}, "key"),
        ({"files": [("a.txt", "é".encode("cp1252"))]}, "files"),
        ({"files": [("a.txt", b"")] * 21}, "files"),
    ],
)
def test_bad_input_is_named_and_stores_nothing(noeta, options, field):
    Agent("a")
    with pytest.raises(Invalid) as refusal:
        noeta.start(**{"agent": "a", "goal": "Go"} | options)
    assert (refusal.value.field, Event.objects.count()) == (field, 0)
