import json

import pytest
from django.db import transaction

from dispatch import toolkit
from dispatch.agents import Agent, Limits, ToolContext, tool
from dispatch.client import Client, Conflict, Forbidden, NotFound
from dispatch.models import Wake
from dispatch.testing import ScriptedModel, call, run_until_idle
from ledger.models import Stream
from tests.dispatch.engine.helpers import Spy, payloads, results, run, texts

WAITS = [toolkit.sleep, toolkit.wait_for_signal, toolkit.ask_user]


def delegate(*goals, agent="child", **more):
    return call("delegate", tasks=[{"agent": agent, "goal": goal} for goal in goals], **more)


def test_a_sleeping_task_holds_no_lease_and_wakes_on_time(noeta, clock):
    task = run(noeta, [call("sleep", seconds=86_400), "Awake."], tools=WAITS)
    assert (Stream.objects.get().lease_id, noeta.task(task).reason) == (None, "timer")
    assert noeta.resume(task) == "suspended_without_wake_event"
    clock.advance(86_399)
    run_until_idle()
    assert noeta.state(task).status == "suspended"
    clock.advance(2)
    run_until_idle()
    assert noeta.state(task).answer == "Awake."


def test_early_signals_are_kept_in_order_and_matched_by_kind(noeta, system):
    waits = [call("wait_for_signal", kind=kind) for kind in "bab"]
    task = run(noeta, [call("ask_user", question="?"), *waits, "."], tools=WAITS)
    before = noeta.state(task).seq
    for kind, payload, key in (("a", 1, "k1"), ("b", 2, "k2"), ("b", 2, "k2"), ("b", 3, None)):
        system.signal(task, kind, payload, key)
    run_until_idle()
    assert (noeta.state(task).seq, len(noeta.queued(task))) == (before, 3)

    noeta.answer(noeta.asks(task).get().id, "Go")
    run_until_idle()
    assert [json.loads(text)["payload"] for text in texts(noeta, task)[1:]] == [2, 1, 3]
    assert (len(payloads(task, "TaskWoken")), Wake.objects.count()) == (4, 0)


def test_a_signal_needs_its_own_permission(noeta, make_user):
    task = run(noeta, [call("wait_for_signal", kind="k"), "."], tools=WAITS)
    with pytest.raises(Forbidden):
        noeta.signal(task, "k")
    with pytest.raises(NotFound):
        Client(make_user("stranger")).signal(task, "k")
    Client(make_user("hook", "signal_task")).signal(task, "k")
    run_until_idle()
    assert noeta.state(task).status == "completed"


def test_a_wait_for_a_signal_has_a_deadline(noeta, clock):
    task = run(noeta, [call("wait_for_signal", kind="k", timeout=5), "."], tools=WAITS)
    clock.advance(6)
    run_until_idle()
    assert texts(noeta, task) == ["The signal did not come in time."]


def test_keys_are_scoped_and_refuse_other_input(noeta, system):
    Agent("a", model=ScriptedModel(["Done."]))
    task = noeta.start("a", "Go", key="k")
    assert noeta.start("a", "Go", key="k") == task != system.start("a", "Go", key="k")
    noeta.send(task, "More", key="k")
    run_until_idle()
    noeta.send(task, "More", key="k")
    assert [m.text for m in noeta.messages(task)] == ["Go", "More", "Done."]
    for attempt in (
        lambda: noeta.start("a", "Stop", key="k"),
        lambda: noeta.send(task, "x", key="k"),
    ):
        with pytest.raises(Conflict) as refusal:
            attempt()
        assert refusal.value.code == "key_reused"


def test_messages_sent_while_busy_are_recorded_in_order_at_the_next_safe_point(noeta):
    @tool
    def slow(ctx: ToolContext) -> str:
        noeta.send(ctx.task_id, "during the tool")
        return "done"

    model = Spy([[call("slow"), call("ask_user", question="?")], "."])
    task = run(noeta, model, tools=[slow, *WAITS])
    noeta.send(task, "during the wait")
    run_until_idle()
    assert [wake.event.text for wake in noeta.queued(task)] == [
        "during the tool",
        "during the wait",
    ]

    noeta.answer(noeta.asks(task).get().id, "yes")
    run_until_idle()
    shown = [m.text for m in model.requests[-1].messages[2:]]
    assert (shown, noeta.queued(task)) == (
        ["done", "yes", "during the tool", "during the wait"],
        [],
    )


def test_a_message_sent_during_the_last_reply_is_answered(noeta):
    def script(request):
        if request.turn == 0:
            noeta.send(noeta.tasks().get().id, "Wait!")
        return f"After {request.messages[-1].text}"

    assert noeta.state(run(noeta, script)).answer == "After Wait!"


def test_a_message_that_loses_the_race_with_the_end_shows_as_undelivered(noeta):
    task = run(noeta, ["Done."], on_finish=lambda ctx, state: noeta.send(ctx.task_id, "Late"))
    assert (noeta.task(task).status, noeta.queued(task)[0].event.text) == ("completed", "Late")
    with pytest.raises(Conflict):
        noeta.send(task, "Later")


@pytest.mark.parametrize(("halt", "status"), [("cancel", "cancelled"), ("interrupt", "suspended")])
def test_a_halt_during_a_tool_keeps_its_outcome_and_skips_the_rest(noeta, halt, status):
    @tool
    def act(ctx: ToolContext, n: int) -> str:
        getattr(noeta, halt)(ctx.task_id)
        return f"did {n}"

    task = run(noeta, [[call("act", n=1), call("act", n=2)], "Resumed."], tools=[act])
    first, second = results(noeta, task)
    assert (first.text, second.failure, noeta.state(task).status) == ("did 1", "skipped", status)
    assert len(payloads(task, "ToolCallStarted")) == 1
    if halt == "interrupt":
        noeta.resume(task)
        run_until_idle()
        assert noeta.state(task).answer == "Resumed."


def test_a_cancel_during_a_model_call_keeps_its_tools_from_running(noeta):
    @tool
    def act() -> None:
        raise AssertionError("cancelled")

    def script(request):
        noeta.cancel(noeta.tasks().get().id)
        return call("act")

    task = run(noeta, script, tools=[act])
    assert ([m.failure for m in results(noeta, task)], noeta.state(task).status) == (
        ["skipped"],
        "cancelled",
    )


def test_children_run_in_parallel_and_report_in_order(noeta):
    def child(request):
        goal = request.messages[0].text
        return call("ask_user", question=goal) if goal == "b" and not request.turn else goal * 2

    Agent("child", model=ScriptedModel(child), tools=WAITS)
    task = run(noeta, [[delegate("a", "b"), delegate("c")], "."], subagents=["child"])
    (ask,) = noeta.asks(task)
    assert (ask.task_id != task, noeta.tasks().filter(status="completed").count()) == (True, 2)
    noeta.answer(ask.id, "ok")
    run_until_idle()

    assert [[item["answer"] for item in json.loads(text)] for text in texts(noeta, task)] == [
        ["cc"],
        ["aa", "bb"],
    ]
    governance = noeta.state(task).governance
    assert (governance.iterations, {s.status for s in governance.subtasks.values()}) == (
        6,
        {"completed"},
    )


def test_cancelling_a_parent_stops_the_whole_tree(noeta):
    Agent("leaf", model=ScriptedModel([call("ask_user", question="?")]), tools=WAITS)
    Agent("child", model=ScriptedModel([delegate("x", agent="leaf")]), subagents=["leaf"])
    task = run(noeta, [delegate("a", "b")], subagents=["child"])
    assert noeta.asks(task).count() == 2
    noeta.cancel(task)
    run_until_idle()
    assert ([each.status for each in noeta.tasks()], list(noeta.asks())) == (["cancelled"] * 5, [])


def test_a_delegation_deadline_cancels_the_stragglers_and_still_counts_them(noeta, clock):
    Agent("child", model=ScriptedModel([call("sleep", seconds=999)]), tools=WAITS)
    script = [delegate("a", timeout=10), "Gave up."]
    task = run(noeta, script, conversation=True, subagents=["child"])
    clock.advance(11)
    run_until_idle()
    assert json.loads(texts(noeta, task)[0])[0]["status"] == "timed out"
    assert noeta.tasks().get(parent=task).status == "cancelled"
    assert (noeta.state(task).governance.iterations, noeta.state(task).status) == (3, "suspended")


def test_delegation_is_bounded_in_depth_and_checks_the_subagents_permission(noeta):
    run(noeta, [delegate("Deeper", agent="a"), "."], subagents=["a"])
    assert noeta.tasks().count() == 4
    Agent("child", permission="auth.add_user")
    task = run(noeta, [delegate("x"), delegate("x", agent="a"), "."], subagents=["child"])
    assert [m.failure for m in results(noeta, task)] == ["denied", "error"]


def test_a_task_started_in_a_transaction_that_rolls_back_never_runs(noeta):
    model = Spy(["Done."])
    Agent("a", model=model)
    with pytest.raises(ZeroDivisionError), transaction.atomic():
        task = noeta.start("a", "Go")
        with pytest.raises(transaction.TransactionManagementError):
            noeta.wait(task)
        _ = 1 / 0
    run_until_idle()
    assert (model.requests, Stream.objects.count()) == ([], 0)


def test_the_owner_is_reloaded_at_each_lease(noeta, owner, system):
    task = run(noeta, ["One.", "Two."], conversation=True)
    type(owner).objects.update(is_active=False)
    system.send(task, "More")
    run_until_idle()
    assert system.state(task).runtime.stop.code == "owner_unavailable"
    type(owner).objects.update(is_active=True)
    system.resume(task)
    run_until_idle()
    assert system.state(task).answer == "Two."


def test_waiting_again_for_a_signal_reaches_no_limit(noeta, system):
    script = [call("wait_for_signal", kind="reading")] * 10 + ["Done."]
    task = run(noeta, script, tools=WAITS, limits=Limits(iterations=3))
    for number in range(10):
        system.signal(task, "reading", number)
        run_until_idle()
    assert [json.loads(text)["payload"] for text in texts(noeta, task)] == list(range(10))


def test_a_question_that_gets_answers_is_no_repetition(noeta):
    task = run(noeta, [call("ask_user", question="Next?")] * 8 + ["Done."], tools=WAITS)
    while ask := noeta.asks(task).first():
        noeta.answer(ask.id, "Go on")
        run_until_idle()
    assert texts(noeta, task) == ["Go on"] * 8


@pytest.mark.parametrize(("seconds", "denied"), [(3600, 0), (0.000001, 3)])
def test_polling_is_no_repetition_but_spinning_is(noeta, clock, seconds, denied):
    task = run(noeta, [call("sleep", seconds=seconds)] * 8 + ["Done."], tools=WAITS)
    for _ in range(8):
        clock.advance(seconds)
        run_until_idle()
    state = noeta.state(task)
    assert (state.answer, len(state.governance.denials)) == ("Done.", denied)


@pytest.mark.parametrize("is_late", [False, True])
def test_a_signal_is_judged_by_when_it_was_sent_though_no_worker_ran(noeta, system, clock, is_late):
    task = run(noeta, [call("wait_for_signal", kind="paid", timeout=60), "Done."], tools=WAITS)
    clock.advance(61 if is_late else 1)
    system.signal(task, "paid")
    clock.advance(3600)
    run_until_idle()
    assert ("in time" in texts(noeta, task)[0], len(noeta.queued(task))) == (is_late, is_late)
