import threading
from decimal import Decimal

import pytest
from django.contrib.auth.models import Group
from django.db import connection

from dispatch import toolkit
from dispatch.agents import Agent, Approval, registry, tool
from dispatch.client import Client, Conflict, Forbidden, Invalid, NotFound
from dispatch.guards import Deny, RequireApproval
from dispatch.policy import Finish
from dispatch.testing import ScriptedModel, call, run_until_idle
from ledger import log
from tests.dispatch.engine.helpers import payloads, results, rows, run, texts


def paying(approval="owner"):
    @tool(effect="atomic", approval=approval)
    def pay(amount: Decimal) -> str:
        Group.objects.create(name=f"paid {amount}")
        return "paid"

    return pay


@tool
def note() -> str:
    return "noted"


def test_parallel_approvals_are_decided_in_any_order(noeta):
    turn = [call("pay", amount="1"), call("note"), call("pay", amount="2")]
    task = run(noeta, [turn, "Done."], tools=[paying(), note])
    first, second = noeta.asks(task)
    noeta.approve(second.id)
    run_until_idle()
    assert rows() == []

    noeta.deny(first.id, "Not that one.")
    run_until_idle()
    assert rows() == ["paid 2"]
    assert [text[-13:] for text in texts(noeta, task)] == ["Not that one.", "noted", "paid"]


def test_a_predicate_decides_which_calls_need_approval(noeta):
    pay = paying(Approval(when=lambda arguments: arguments["amount"] > 100))
    task = run(noeta, [call("pay", amount="100"), call("pay", amount="100.01")], tools=[pay])
    assert (rows(), noeta.asks(task).get().arguments) == (["paid 100"], {"amount": "100.01"})


def test_a_permission_approves_but_not_on_ones_own_task(make_user):
    asker = Client(make_user("asker", "start_task", "add_group"))
    boss, stranger = Client(make_user("boss", "add_group")), Client(make_user("stranger"))
    task = run(asker, [call("pay", amount="1"), "."], tools=[paying("auth.add_group")])
    (ask,) = boss.asks()
    assert (list(stranger.asks()), list(asker.asks(decidable=True))) == ([], [])
    with pytest.raises(Forbidden):
        asker.approve(ask.id)
    with pytest.raises(NotFound):
        stranger.approve(ask.id)
    with pytest.raises(NotFound):
        boss.messages(task)

    boss.approve(ask.id)
    run_until_idle()
    (woken,) = log.read(task, types=["TaskWoken"])
    assert (woken.actor, woken.payload.sender) == (f"user:{boss.user.pk}", "boss")
    assert rows() == ["paid 1"]


def test_every_authority_must_approve_and_an_edit_starts_over(noeta, make_user):
    boss = Client(make_user("boss", "add_group"))
    guards = [lambda ctx, action: RequireApproval() if action.kind == "tool" else None]
    task = run(
        noeta, [call("pay", amount="1"), "."], tools=[paying("auth.add_group")], guards=guards
    )
    for decider, arguments in ((noeta, None), (boss, {"amount": "2"}), (noeta, None)):
        assert rows() == []
        decider.approve(noeta.asks(task).get().id, arguments)
        run_until_idle()
    assert rows() == ["paid 2"]


def test_two_people_decide_at_once_and_one_wins(transactional_db, noeta, make_user):
    task = run(noeta, [call("pay", amount="1"), "."], tools=[paying()])
    ask, gate, outcomes = noeta.asks(task).get(), threading.Barrier(4), []

    def decide():
        gate.wait()
        try:
            noeta.approve(ask.id)
            outcomes.append("won")
        except Conflict:
            outcomes.append("lost")
        connection.close()

    threads = [threading.Thread(target=decide) for _ in range(4)]
    for each in threads:
        each.start()
    for each in threads:
        each.join()
    run_until_idle()
    assert (sorted(outcomes), rows()) == (["lost"] * 3 + ["won"], ["paid 1"])


def test_edited_arguments_are_validated_guarded_logged_and_told(noeta):
    def cap(ctx, action):
        return Deny("Too much.") if action.arguments.get("amount", 0) > 50 else None

    script = [call("pay", amount="10"), call("pay", amount="11"), "."]
    task = run(noeta, script, tools=[paying()], guards=[cap])
    with pytest.raises(Invalid, match="amount"):
        noeta.approve(noeta.asks(task).get().id, {"amount": "lots"})
    for amount in ("99", "5"):
        noeta.approve(noeta.asks(task).get().id, {"amount": amount})
        run_until_idle()

    denied, paid = results(noeta, task)
    assert (denied.failure, rows()) == ("denied", ["paid 5"])
    assert paid.text == '[The approver changed the arguments to {"amount": "5"}]\npaid'
    assert payloads(task, "AskOpened")[1].ask.arguments == '{"amount": "11"}'
    assert payloads(task, "ToolCallStarted")[0].arguments == '{"amount": "5"}'


def test_an_old_answer_is_refused_for_a_later_question(noeta):
    script = [call("ask_user", question="A?"), call("ask_user", question="B?", choices=["x"]), "."]
    task = run(noeta, script, tools=[toolkit.ask_user])
    old = noeta.asks(task).get()
    noeta.answer(old.id, "a")
    run_until_idle()
    new = noeta.asks(task).get()
    for error, attempt in (
        (Conflict, lambda: noeta.answer(old.id, "x")),
        (Conflict, lambda: noeta.approve(new.id)),
        (Invalid, lambda: noeta.answer(new.id, "y")),
    ):
        with pytest.raises(error):
            attempt()
    noeta.answer(new.id, "x")
    run_until_idle()
    assert texts(noeta, task) == ["a", "x"]


def test_deadlines_compete_for_the_decision(noeta, clock):
    script = [
        call("pay", amount="1"),
        call("pay", amount="2"),
        call("ask_user", question="?", timeout=5),
        ".",
    ]
    task = run(noeta, script, tools=[paying(Approval(timeout=60)), toolkit.ask_user])
    late = noeta.asks(task).get()
    clock.advance(61)
    with pytest.raises(Conflict):
        noeta.approve(late.id)
    run_until_idle()
    noeta.approve(noeta.asks(task).get().id)
    clock.advance(61)
    run_until_idle()
    clock.advance(6)
    run_until_idle()

    assert [m.failure for m in results(noeta, task)] == ["denied", None, "error"]
    assert (rows(), list(noeta.asks())) == (["paid 2"], [])


@pytest.mark.parametrize("halt", ["cancel", "interrupt", "rewind"])
def test_a_halt_wins_over_a_later_approval(noeta, halt):
    task = run(noeta, [call("pay", amount="1")], tools=[paying()])
    ask = noeta.asks(task).get()
    getattr(noeta, halt)(task, *[2] * (halt == "rewind"))
    with pytest.raises(Conflict):
        noeta.approve(ask.id)
    run_until_idle()
    assert (rows(), noeta.state(task).runtime.asks, list(noeta.asks())) == ([], {}, [])


def test_a_deploy_that_removes_the_agent_stops_it_and_keeps_the_answer(noeta):
    script = [call("ask_user", question="?"), "Done."]
    task = run(noeta, script, tools=[toolkit.ask_user])
    agent = registry.pop("a")
    noeta.answer(noeta.asks(task).get().id, "long " * 100)
    run_until_idle()
    assert noeta.state(task).runtime.stop.code == "agent_missing"

    registry["a"] = agent
    noeta.resume(task)
    run_until_idle()
    assert (texts(noeta, task), noeta.state(task).answer) == (["long " * 100], "Done.")


@tool(name="pay")
def pay_in_cents(cents: int) -> None:
    raise AssertionError("the approved arguments do not fit")


@pytest.mark.parametrize("tools", [[], [pay_in_cents]])
def test_a_deploy_that_changes_a_tool_gives_an_error_result(noeta, tools):
    script = [call("pay", amount="1"), "Sorry."]
    task = run(noeta, script, tools=[paying()])
    noeta.approve(noeta.asks(task).get().id)
    Agent("a", tools=tools, model=ScriptedModel(script))
    run_until_idle()
    assert [m.failure for m in results(noeta, task)] == ["error"]
    assert len({bound.definition for bound in payloads(task, "AgentBound")}) == 2


def test_an_approval_to_finish_is_for_the_answer_that_was_shown(noeta):
    guards = [lambda ctx, action: RequireApproval()]
    task = run(noeta, None, policy=lambda view: Finish("old"), guards=guards)
    Agent("a", policy=lambda view: Finish("new"), guards=guards)
    for shown in ("old", "new"):
        ask = noeta.asks(task).get()
        assert ask.arguments == {"answer": shown}
        noeta.approve(ask.id)
        run_until_idle()
    assert noeta.state(task).answer == "new"
