import io
import random
from dataclasses import replace

import pytest

from dispatch import policy, signals, toolkit
from dispatch.agents import Agent, Approval, ToolContext, ToolError, tool
from dispatch.client import Conflict
from dispatch.guards import Deny
from dispatch.models import Task
from dispatch.providers.base import ProviderError
from dispatch.testing import (
    ReplayDiffers,
    ScriptedModel,
    block_live_models,
    call,
    replay,
    run_until_idle,
)
from ledger import observers
from ledger.audit.export import export_tree
from ledger.transcript import is_rewind_point

ran = []


@tool(effect="read")
def look(size: int = 1) -> str:
    """Look something up."""
    ran.append("look")
    if size < 0:
        raise ToolError("No such size.")
    return f"{len(ran)} " + "x" * size


@tool(effect="atomic", approval="owner")
def pay(amount: int) -> str:
    ran.append("pay")
    return f"paid {amount}"


@tool
def post() -> str:
    ran.append("post")
    raise TimeoutError


class Source:
    def tools(self):
        ran.append("source")
        return [replace(pay, name="remote")]


def exported(task):
    return io.BytesIO(b"".join(export_tree(task)))


@pytest.fixture
def recorded(noeta):
    """A lookup, an approved payment and an answer."""
    script = [call("look"), call("pay", amount=5), "Paid."]
    agent = Agent("a", "Be brief.", tools=[look, pay], model=ScriptedModel(script))
    task = noeta.start("a", "Pay")
    run_until_idle()
    noeta.approve(noeta.asks().get().id)
    run_until_idle()
    return replace(agent, model="anthropic:some-model"), exported(task)


def test_the_same_code_agrees_and_touches_nothing(recorded):
    agent, export = recorded
    replace(agent, on_finish=lambda ctx, state: ran.append("on_finish"))
    ran.clear()

    def heard(*args, **kwargs):
        ran.append("heard")

    signals.task_finished.connect(heard)
    unsubscribe = observers.subscribe(heard)
    with block_live_models():
        state = replay(export)
    unsubscribe()
    assert (state.status, state.answer, ran, Task.objects.count()) == ("completed", "Paid.", [], 1)


def no_paying(ctx, action):
    return Deny("Not today.") if action.name == "pay" else None


def no_finishing(ctx, action):
    return Deny("Say more.") if action.kind == "finish" else None


def with_answer(view):
    decision = policy.tool_calling_policy(view)
    return policy.Finish("Other.") if isinstance(decision, policy.Finish) else decision


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        ({"instructions": "Be kind."}, ["Request 1 differs", "-    Be brief.", "+    Be kind."]),
        ({"tools": [pay]}, ["Request 1 differs", "-tool look:"]),
        ({"guards": [no_paying]}, ["Request 3 differs", "-    paid 5", "Not today."]),
        ({"guards": [no_finishing]}, ["Request 4 is one more"]),
        ({"tools": [replace(look, approval=Approval()), pay]}, ["Request 2", "waits for a person"]),
        ({"policy": lambda view: policy.Fail("No.")}, ["Request 1, at seq 4, is never made"]),
        ({"policy": with_answer}, ["answers 'Paid.'", "Today's answers 'Other.'"]),
        ({"budget": {"iterations": 1}}, ["Request 2", "budget"]),
    ],
    ids=lambda value: next(iter(value)),
)
def test_the_first_difference_is_shown(recorded, change, shown):
    agent, export = recorded
    replace(agent, **change)
    with pytest.raises(ReplayDiffers) as differs:
        replay(export)
    assert [part for part in shown if part not in str(differs.value)] == [], str(differs.value)
    assert Task.objects.count() == 1


def test_a_change_that_only_shifts_seqs_is_no_difference(recorded):
    agent, export = recorded
    replace(agent, budget={"iterations": 50})
    assert replay(export).answer == "Paid."


def test_guards_see_the_owner_given(recorded, owner):
    agent, export = recorded

    def only_owner(ctx: ToolContext, action):
        return None if ctx.user == owner else Deny("Who?")

    replace(agent, guards=[only_owner])
    assert replay(export, owner=owner).answer == "Paid."


def test_a_denied_call_that_would_now_run_is_a_difference(noeta):
    agent = Agent("a", tools=[pay], model=ScriptedModel([call("pay", amount=5), "Sorry."]))
    task = noeta.start("a", "Pay")
    run_until_idle()
    noeta.deny(noeta.asks().get().id)
    run_until_idle()
    assert replay(exported(task)).answer == "Sorry."
    replace(agent, tools=[replace(pay, approval=None)])
    with pytest.raises(ReplayDiffers, match="runs pay"):
        replay(exported(task))


def test_a_child_can_be_replayed_by_its_id(noeta):
    child = Agent("child", "Old.", model=ScriptedModel(["Found."]))
    handing = call("delegate", tasks=[{"agent": "child", "goal": "Find"}])
    Agent("a", subagents=[child], model=ScriptedModel([handing, "Done."]))
    task = noeta.start("a", "Go")
    run_until_idle()
    replace(child, instructions="New.")

    assert replay(exported(task)).answer == "Done."
    with pytest.raises(ReplayDiffers, match="New"):
        replay(exported(task), task_id=Task.objects.get(agent="child").id)
    with pytest.raises(LookupError, match=task):
        replay(exported(task), task_id="other")


LINES = [
    "An answer.",
    "Another answer.",
    call("look"),
    call("look", size=-1),
    call("look", size="wrong"),
    [call("look", size=9000), call("look")],
    [call("pay", amount=1), call("look"), call("pay", amount=2)],
    call("post"),
    call("remote", amount=3),
    call("ask_user", question="Which?", timeout=60),
    call("sleep", seconds=600),
    call("wait_for_signal", kind="go", timeout=900),
    call("write", name="notes.txt", text="Notes"),
    call("delegate", tasks=[{"agent": "child", "goal": "A"}, {"agent": "child", "goal": "B"}]),
    ProviderError("unavailable", "Overloaded."),
    ProviderError("invalid_request", "Refused."),
]


def meddle(dice, client, task, clock):
    """One thing that people, other systems or time might do. Returns the task to go on with."""
    points = [message.seq for message in client.messages(task) if is_rewind_point(message)]
    roll, asks = dice.random(), list(client.asks(task))
    if asks and roll < 0.7:
        ask = dice.choice(asks)
        if ask.kind == "question":
            client.answer(ask.id, "That one")
        elif ask.kind != "approval":
            client.resolve(ask.id, dice.choice(ask.choices))
        elif roll < 0.2:
            client.deny(ask.id, "No.")
        else:
            client.approve(ask.id, {"amount": 99} if roll < 0.4 else None)
    elif roll < 0.35:
        client.send(task, f"More {roll}", files=[("a.txt", "Text")] if roll < 0.1 else ())
    elif roll < 0.65:
        clock.advance(1000)
    elif roll < 0.75:
        client.resume(task)
    elif roll < 0.85:
        client.signal(task, "go", roll)
    elif roll < 0.92:
        client.interrupt(task)
    elif points and roll < 0.98:
        client.rewind(task, dice.choice(points))
    elif points:
        return client.fork(task, dice.choice(points))
    return task


@pytest.mark.parametrize("seed", [*range(6), 17, 24])
def test_any_recording_replays_under_the_code_that_made_it(system, clock, seed):
    dice = random.Random(seed)

    def reply(request):
        if request.summarising:
            return "A summary."
        if dice.random() < 0.1:
            dice.choice([system.interrupt, lambda t: system.send(t, "Meanwhile")])(task)
        return dice.choice(LINES)

    kit = [toolkit.ask_user, toolkit.sleep, toolkit.wait_for_signal, toolkit.write]
    Agent(
        "a",
        tools=[look, pay, post, *kit, Source()],
        subagents=[Agent("child", model=ScriptedModel(["Found."]))],
        model=ScriptedModel(reply, context_window=4000),
        recall=lambda ctx, text: ran.append("recall") or f"Memory {len(ran)}",
    )
    task = system.start("a", "Go", conversation=True)
    for _ in range(40):
        run_until_idle()
        try:
            task = meddle(dice, system, task, clock)
        except Conflict:
            break
    ran.clear()

    state, then = replay(exported(task)), system.state(task)
    assert ran == []
    assert state.governance.replies == then.governance.replies
