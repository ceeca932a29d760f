from decimal import Decimal

import pytest

from dispatch import toolkit
from dispatch.agents import Agent, Budget, tool
from dispatch.client import Forbidden
from dispatch.providers.base import Price, Reply
from dispatch.testing import ScriptedModel, call, run_until_idle
from ledger.messages import Usage
from tests.dispatch.engine.helpers import Crash, Spy, run, run_through_crashes


@tool(effect="read")
def ping(n: int) -> int:
    return n


def endless(calls=1, price=Price(10_000, 0)):  # noqa: B008
    """Each reply costs 100 tokens and one dollar."""

    def script(request):
        made = tuple(call("ping", n=request.turn * calls + n) for n in range(calls))
        return Reply(calls=made, usage=Usage(100, 0))

    return Spy(script, price=price)


@pytest.mark.parametrize(
    "budget", [Budget(cost=3), {"cost": 2.9}, Budget(tokens=300), Budget(iterations=3)]
)
def test_a_cap_raises_an_ask_that_an_operator_extends_or_stops(noeta, system, budget):
    model = endless()
    task = run(noeta, model, tools=[ping], budget=budget)
    ask = noeta.asks(task).get()
    assert (ask.kind, len(model.requests)) == ("budget", 3)
    with pytest.raises(Forbidden):
        noeta.resolve(ask.id, "extend")

    system.resolve(ask.id, "extend")
    run_until_idle()
    system.resolve(noeta.asks(task).get().id, "stop")
    run_until_idle()
    state = noeta.state(task)
    assert (state.failure.code, state.governance.cost) == ("budget_exhausted", Decimal(6))
    assert noeta.task(task).cost == noeta.task(task).usage.get().cost == Decimal(6)


def test_tool_calls_are_capped_within_a_turn(noeta):
    task = run(noeta, endless(calls=4), tools=[ping], budget=Budget(tool_calls=6))
    assert (noeta.state(task).governance.tool_calls, noeta.asks(task).get().kind) == (6, "budget")


def test_a_cap_holds_across_children(noeta, system):
    model = endless()
    Agent("child", model=model, tools=[ping])
    one, two = ([{"agent": "child", "goal": "Go"}] * n for n in (1, 2))
    script = [[call("delegate", tasks=two), call("delegate", tasks=one)], "Done."]
    task = run(noeta, script, subagents=["child"], budget=Budget(iterations=13))
    assert (len(model.requests), noeta.asks(task).count()) == (12, 3)

    for ask in noeta.asks(task):
        system.resolve(ask.id, "stop")
    run_until_idle()
    assert (noeta.state(task).governance.iterations, noeta.asks(task).get().task_id) == (13, task)


def test_an_unknown_price_is_never_zero(noeta):
    governance = noeta.state(run(noeta, ScriptedModel(["."], price=None))).governance
    assert (governance.unpriced, noeta.tasks().get().unpriced) == (1, 1)

    model = endless(price=None)
    task = run(noeta, model, budget=Budget(cost=1))
    assert (noeta.state(task).runtime.stop.code, model.requests) == ("price_unknown", [])
    model.price = Price(10_000, 0)
    noeta.resume(task)
    run_until_idle()
    assert noeta.state(task).governance.cost == 1


def delegate(agent, **more):
    return call("delegate", tasks=[{"agent": agent, "goal": "Go"}], **more)


def sleeper(name, pings):
    script = [*(call("ping", n=n) for n in range(pings)), call("sleep", seconds=999)]
    Agent(name, model=ScriptedModel(script), tools=[ping, toolkit.sleep])


def test_a_share_that_is_about_to_come_back_raises_no_ask(noeta, clock):
    sleeper("child", pings=0)
    script = [delegate("child", timeout=10), "Gave up."]
    task = run(noeta, script, subagents=["child"], budget=Budget(iterations=100))
    clock.advance(11)
    run_until_idle()
    state = noeta.state(task)
    assert (list(noeta.asks()), state.answer, state.governance.iterations) == ([], "Gave up.", 3)


def test_a_call_beside_a_delegation_waits_for_the_share_to_come_back(noeta, clock):
    sleeper("child", pings=0)
    script = [[delegate("child", timeout=10), call("sleep", seconds=0)], "Done."]
    budget = Budget(tool_calls=100)
    task = run(noeta, script, tools=[toolkit.sleep], subagents=["child"], budget=budget)
    assert (list(noeta.asks()), noeta.task(task).reason) == ([], "children")
    clock.advance(11)
    run_until_idle()
    assert noeta.state(task).answer == "Done."


@pytest.mark.parametrize("cut", ["timeout", "interrupt", "inner timeout"])
def test_what_grandchildren_spent_counts_when_they_are_cut_off(noeta, clock, cut):
    sleeper("leaf", pings=4)
    inner, outer = (10 if cut == name else None for name in ("inner timeout", "timeout"))
    Agent("child", model=ScriptedModel([delegate("leaf", timeout=inner), "."]), subagents=["leaf"])
    script = [delegate("child", timeout=outer), "Gave up."]
    task = run(noeta, script, conversation=True, subagents=["child"], budget=Budget(tool_calls=100))
    if cut == "interrupt":
        noeta.interrupt(task)
    else:
        clock.advance(11)
    run_until_idle()
    assert noeta.state(task).governance.tool_calls == 7
    assert noeta.tasks().get(agent="child").ended


def test_reads_that_run_again_after_a_crash_take_no_others_past_the_cap(noeta):
    deaths = [Crash]

    @tool(effect="read")
    def look(n: int) -> int:
        if deaths:
            raise deaths.pop()
        return n

    script = [[call("look", n=n) for n in range(5)]]
    Agent("a", model=ScriptedModel(script), tools=[look], budget=Budget(tool_calls=1))
    task = noeta.start("a", "Go")
    assert run_through_crashes() == 1
    assert noeta.state(task).governance.tool_calls == 1
    assert noeta.asks(task).get().kind == "budget"
