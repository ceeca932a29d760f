"""Halts and endings that meet crashes, hooks and each other."""

import pytest
from django.contrib.auth.models import Group

from dispatch import toolkit
from dispatch.agents import Agent
from dispatch.client import steering
from dispatch.engine.recovery import MAX_CRASHES
from dispatch.policy import Finish
from dispatch.testing import ScriptedModel, call, run_until_idle
from tests.dispatch.engine.helpers import Crash, rows, run, run_through_crashes

ASK = call("ask_user", question="?")


@pytest.mark.parametrize(("way_out", "written"), [("cancel", []), ("resume", ["x"])])
def test_a_hook_that_kills_workers_stops_a_cancelled_task(noeta, way_out, written):
    deaths = iter(range(MAX_CRASHES))

    def hook(ctx, state):
        if next(deaths, None) is not None:
            raise Crash
        Group.objects.create(name="x")

    task = run(noeta, [ASK], tools=[toolkit.ask_user], on_finish=hook)
    noeta.cancel(task)
    assert run_through_crashes() == MAX_CRASHES
    assert noeta.task(task).reason == "stopped"
    assert noeta.state(task).runtime.stop.code == "on_finish_failed"

    getattr(noeta, way_out)(task)
    run_until_idle()
    assert (noeta.state(task).status, rows()) == ("cancelled", written)


def test_giving_up_on_a_hook_that_kills_workers_does_not_kill_them_for_ever(noeta, system):
    def hook(ctx, state):
        raise Crash

    Agent("a", model=ScriptedModel(["Done."]), on_finish=hook)
    task = noeta.start("a", "Go")
    run_through_crashes()
    system.resolve(noeta.asks(task).get().id, "failed")
    assert run_through_crashes() == MAX_CRASHES
    noeta.cancel(task)
    run_until_idle()
    assert noeta.state(task).status == "cancelled"


def test_an_interrupt_frees_a_conversation_that_was_parked_between_turns(noeta):
    deaths = iter(range(MAX_CRASHES))

    def policy(view):
        if view.last.text == "More" and next(deaths, None) is not None:
            raise Crash
        return Finish(f"After {view.last.text}")

    task = run(noeta, None, conversation=True, policy=policy)
    noeta.send(task, "More")
    run_through_crashes()
    assert noeta.asks(task).get().kind == "parked"
    noeta.interrupt(task)
    run_until_idle()
    assert (noeta.state(task).runtime.asks, noeta.state(task).answer) == ({}, "After More")


def test_a_rewind_that_another_overtakes_leaves_no_ask_that_cannot_be_decided(noeta, monkeypatch):
    task = run(noeta, ["One.", ASK, "Two."], conversation=True, tools=[toolkit.ask_user])

    def overtaken(*_):
        monkeypatch.undo()
        noeta.rewind(task, 2)
        noeta.send(task, "Again")
        run_until_idle()

    monkeypatch.setattr(steering, "_check_return_point", overtaken)
    noeta.rewind(task, 2)
    run_until_idle()
    assert (noeta.state(task).runtime.asks, list(noeta.asks(task))) == ({}, [])
    noeta.send(task, "Go on")
    run_until_idle()
    assert noeta.state(task).answer == "Two."


@pytest.mark.parametrize("halt", ["cancel", "interrupt"])
def test_one_halt_of_a_parent_does_not_skip_a_childs_failing_hook(noeta, halt):
    mended = []

    def hook(ctx, state):
        Group.objects.create(name=mended[0])

    Agent("child", model=ScriptedModel([ASK]), tools=[toolkit.ask_user], on_finish=hook)
    script = [call("delegate", tasks=[{"agent": "child", "goal": "Go"}])]
    task = run(noeta, script, subagents=["child"])
    getattr(noeta, halt)(task)
    run_until_idle()
    child = noeta.tasks().get(parent=task)
    assert child.reason == "stopped"

    mended.append("x")
    noeta.resume(child.id)
    run_until_idle()
    assert (noeta.state(child.id).status, rows()) == ("cancelled", ["x"])


@pytest.mark.parametrize("halt", ["interrupt", "rewind"])
def test_a_message_that_was_queued_follows_a_halt(noeta, halt):
    task = run(noeta, [ASK, "Heard."], tools=[toolkit.ask_user])
    noeta.send(task, "Never mind")
    getattr(noeta, halt)(task, *[2] * (halt == "rewind"))
    run_until_idle()
    assert [message.text for message in noeta.messages(task)][-2:] == ["Never mind", "Heard."]
