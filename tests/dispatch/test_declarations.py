"""Agents and tools as people write them: what works, and what is refused when it is declared."""

import json
from collections import deque
from datetime import timedelta
from decimal import Decimal
from functools import partial
from types import MappingProxyType
from typing import Annotated

import pytest
from asgiref.sync import sync_to_async
from django.contrib.auth.models import Group
from django.core.exceptions import ImproperlyConfigured
from django.core.paginator import Paginator
from django.core.validators import validate_email
from django.utils.translation import gettext_lazy
from pydantic import AfterValidator, AnyUrl, Field

from dispatch import toolkit
from dispatch.agents import Agent, Approval, Budget, ToolContext, tool
from dispatch.encoding import to_text
from dispatch.guards import Deny, RequireApproval
from dispatch.policy import CallTools, Fail, Finish
from dispatch.testing import ScriptedModel, ScriptFailed, call, run_until_idle
from tests.dispatch.engine.helpers import Spy, results, run, texts


def double(x: int):
    return 2 * x


def times(x: "int", factor: int) -> "OnlyForTypeCheckers":  # noqa: F821
    return factor * x


async def later(*args): ...


def yields():
    yield


class Doubler:
    async def __call__(self, x: int):
        return 2 * x

    def method(self, x: "int"):
        return 2 * x


@pytest.mark.parametrize(
    "function", [partial(times, factor=2), sync_to_async(double), Doubler(), Doubler().method]
)
def test_any_callable_is_a_tool_and_bound_arguments_stay_bound(noeta, function):
    script = [call("f", x=4), call("f", x=4, factor=100), "Done."]
    doubled, refused = results(noeta, run(noeta, script, tools=[tool(name="f")(function)]))
    assert doubled.text == "8"
    assert "factor: Extra inputs" in refused.text


def test_fields_and_djangos_validators_check_arguments(noeta):
    @tool
    def invite(
        to: Annotated[str, AfterValidator(lambda text: validate_email(text) or text)],
        seats: int = Field(gt=0, description="How many."),
        days: int = Field(7, le=30),
    ):
        return [seats, days]

    given = [{"seats": 2}, {}, {"seats": 0}, {"seats": 1, "to": "ann"}]
    calls = [call("invite", **{"to": "ann@example.com"} | each) for each in given]
    shown = texts(noeta, run(noeta, [calls, "Done."], tools=[invite]))
    expected = ["[2, 7]", "seats: Field required", "greater than 0", "valid email address"]
    assert [part in text for part, text in zip(expected, shown, strict=True)] == [True] * 4
    assert json.loads(invite.schema.parameters)["properties"]["seats"]["description"] == "How many."


@pytest.mark.parametrize("notes", ["Args:\n    x: The\n        count.", ":param x: The\n  count."])
def test_the_model_is_shown_all_of_a_docstring(notes):
    def count(x: int): ...

    count.__doc__ = f"Count.\n\n{notes}\n\nReturns:\n    Cents.\n\nNever call it twice."
    schema = tool(count).schema
    assert schema.description == "Count.\n\nReturns:\n    Cents.\n\nNever call it twice."
    assert json.loads(schema.parameters)["properties"]["x"]["description"].startswith("The\ncount")


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ({None: 1, True: 2, Decimal("0.10"): 3}, '{"null": 1, "true": 2, "0.10": 3}'),
        (map(str, deque([1])), '["1"]'),
        (MappingProxyType({"a": {"b": 1}.items()}), '{"a": [["b", 1]]}'),
        (Paginator([1, 2, 3], 2).page(2), "[3]"),
        ([AnyUrl("https://example.com/")], '["https://example.com/"]'),
    ],
)
def test_results_of_any_container_are_shown(value, text):
    assert to_text(value) == text


def test_a_container_leaks_no_model_instance():
    with pytest.raises(TypeError, match="a Group has no JSON form"):
        to_text(Paginator([Group(name="secret")], 1).page(1))


@pytest.mark.parametrize(
    ("build", "advice"),
    [
        (lambda: tool("read"), "effect='read'"),
        (lambda: tool(approval="owner")(toolkit.write), "a tool already"),
        (lambda: tool(yields), "instead of yielding"),
        (lambda: tool(effect="atomic")(Doubler()), "cannot be async"),
        (lambda: tool(timeout=timedelta(1))(double), "number of seconds"),
        (lambda: Approval(timeout=float("inf")), "number of seconds"),
        (lambda: Approval(when=later), "cannot be async"),
        (lambda: RequireApproval("Too much money."), "app.codename"),
        (lambda: Agent("a", lambda ctx: "Hello"), "Agent a: instructions must be text"),
        (lambda: Agent("a", tools=toolkit.read), "tools must be a list"),
        (lambda: Agent("a", tools=[Agent("b")]), "List it in subagents"),
        (lambda: Agent("a", subagents="support"), "subagents must be a list"),
        (lambda: Agent("a", subagents=[double]), "agents or their names"),
        (lambda: Agent("a", skills=["citing"]), "dict of texts"),
        (lambda: Agent("a", guards=[later]), "a guard cannot be async"),
        (lambda: Agent("a", guards=["shop.guard"]), "must be a function"),
        (lambda: Agent("a", policy=later), "policy cannot be async"),
        (lambda: Agent("a", recall=later), "recall cannot be async"),
        (lambda: Agent("a", model=object()), "a string or a Provider"),
        (lambda: Agent("a", limits={"repeats": 2}), "must be a Limits"),
        (lambda: Agent("a", permission=None), "app.codename"),
        (lambda: Agent("a", budget=5), "a budget has positive"),
        (lambda: Agent("a", budget={"tokens": 1.5}), "a budget has positive"),
        (lambda: Agent("a", budget={"cost": float("nan")}), "a budget has positive"),
    ],
)
def test_a_slip_is_refused_with_advice(build, advice):
    with pytest.raises(ImproperlyConfigured, match=advice):
        build()


def test_a_budget_in_floats_is_recorded_in_the_logs_own_types(noeta):
    task = run(noeta, ["Done."], budget=Budget(cost=0.1, tokens=1e6))
    assert noeta.state(task).governance.budget == Budget(cost=Decimal("0.1"), tokens=1_000_000)


def test_lazy_translations_serve_as_text(noeta):
    text = gettext_lazy("Be brief.")
    model = Spy([call("activate_skill", name="style"), "Done."])
    run(noeta, model, instructions=text, skills={"style": text})
    assert model.requests[1].instructions == "Be brief."
    assert "Be brief." in model.requests[1].messages[-1].text

    def policy(view):
        return Fail(text) if view.results else CallTools([call("double", x=1)], text)

    task = run(noeta, None, tools=[tool(double)], policy=policy, guards=[lambda *_: Deny(text)])
    assert noeta.state(task).failure.detail == "Be brief."
    assert [m.text[-9:] for m in noeta.messages(task)[1:]] == ["Be brief."] * 2

    task = run(noeta, ["Done."], guards=[lambda *_: RequireApproval(reason=text)])
    assert noeta.asks(task).get().prompt == "Be brief."


def test_an_output_of_str_is_plain_text(noeta):
    assert noeta.state(run(noeta, ["Not JSON."], output=str)).answer == "Not JSON."


def test_a_subagent_that_is_defined_later_is_described():
    parent = Agent("parent", subagents=["child"])
    Agent("child", description="Counts beans.")
    assert parent.fixed_tools[0].schema.description.endswith("- child: Counts beans.")


def test_blank_questions_choices_and_goals_are_refused(noeta):
    calls = [
        call("ask_user", question=" "),
        call("ask_user", question="Which?", choices=[""]),
        call("delegate", tasks=[{"agent": "a", "goal": ""}]),
    ]
    task = run(noeta, [calls, "Done."], tools=[toolkit.ask_user], subagents=["a"])
    assert [result.failure for result in results(noeta, task)] == ["error"] * 3
    assert noeta.tasks().get().status == "completed"


def test_a_deleted_subject_is_a_clean_refusal_in_an_async_tool(noeta):
    @tool
    async def announce(ctx: ToolContext):
        return ctx.subject.name

    Agent("a", tools=[announce], model=ScriptedModel([call("announce"), "Done."]))
    team = Group.objects.create(name="Team")
    task = noeta.start("a", "Go", subject=team)
    team.delete()
    run_until_idle()
    assert texts(noeta, task) == ["Group matching query does not exist."]


def doubts(request):
    assert request.instructions == "Something else"


@pytest.mark.parametrize("script", [doubts, [{"total": 1}]])
def test_a_faulty_script_fails_the_test(noeta, script):
    with pytest.raises(ScriptFailed):
        run(noeta, script)


def test_a_script_is_not_one_string():
    with pytest.raises(TypeError, match="list of replies"):
        ScriptedModel("Hello")


def test_a_rule_based_agent_may_say_that_it_has_no_model(noeta):
    task = noeta.start(Agent("a", model=None, policy=lambda view: Finish("Done.")), "Go")
    run_until_idle()
    assert noeta.state(task).answer == "Done."
