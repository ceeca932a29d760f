import io
import os
import signal

import pytest
from django.core.management import CommandError, call_command

from dispatch.agents import Agent, tool
from dispatch.models import Ask, Task
from dispatch.policy import Fail, Finish
from dispatch.testing import ScriptedModel, call
from dispatch.toolkit import ask_user, sleep, wait_for_signal
from noeta_site.shop.models import Refund
from tests.support.processes import Program, wait_for

pytestmark = pytest.mark.django_db(transaction=True)

REFUND = ("refund-desk", "Refund $10 of order 1001")


class Screen(io.StringIO):
    def isatty(self):
        return True


def run(*arguments, stdout=None):
    """The exit code, stdout and stderr."""
    stdout, stderr = stdout or io.StringIO(), io.StringIO()
    try:
        call_command("noeta", "run", *arguments, stdout=stdout, stderr=stderr)
    except CommandError as error:
        return error.returncode, stdout.getvalue(), f"{stderr.getvalue()}{error}"
    return 0, stdout.getvalue(), stderr.getvalue()


@pytest.fixture
def typing(monkeypatch):
    """Makes stdin a real terminal, and returns a function that types on it."""
    keyboard, terminal = os.openpty()
    with os.fdopen(terminal) as stdin:
        monkeypatch.setattr("sys.stdin", stdin)
        yield lambda text: os.write(keyboard, text.encode())
    os.close(keyboard)


def test_an_approval_is_put_until_it_is_decided(typing):
    typing("\nperhaps\ny\n")
    code, out, err = run(*REFUND)
    assert (code, out) == (0, "Refunded $10.00 of order 1001, which has $39.00 left.\n")
    assert err.count('refund {"number": 1001, "amount": "10"}\n[yes / no] > ') == 3
    assert Refund.objects.count() == 1


def test_a_denial_refunds_nothing(typing):
    typing("no\n")
    code, out, _ = run(*REFUND)
    assert (code, Refund.objects.count()) == (0, 0)
    assert out.startswith("No refund was made.")


def test_a_childs_question_and_a_budget_are_put_to_the_terminal(typing):
    question = call("ask_user", question="Which?", choices=["Red", "Green"])
    echo = ScriptedModel(lambda request: request.messages[-1].text if request.turn else question)
    Agent("child", tools=[ask_user], model=echo, budget={"iterations": 1})
    handing = call("delegate", tasks=[{"agent": "child", "goal": "Choose"}])
    Agent("parent", subagents=["child"], model=ScriptedModel([handing, "Chosen."]))
    typing("blue\ng\nextend\n")
    code, out, err = run("parent", "Go")
    assert (code, out) == (0, "Chosen.\n")
    assert "child asks (question): Which?\n[Red / Green] > Choose one of: Red, Green." in err
    assert "child asks (budget)" in err
    assert "Green" in err.splitlines()[-2]


@pytest.mark.parametrize("typed", [None, "\x04"], ids=["no-terminal", "end-of-input"])
def test_unattended_it_says_what_it_waits_for(request, typed):
    if typed:
        request.getfixturevalue("typing")(typed)
    code, out, err = run(*REFUND)
    assert (code, out) == (3, "")
    assert "Waiting for a decision in the inbox. refund-desk asks (approval)" in err
    assert (Task.objects.get().status, Ask.objects.get().outcome) == ("suspended", "")


def test_it_sits_through_a_timer_but_not_a_signal():
    script = [call("sleep", seconds=0.3), call("wait_for_signal", kind="paid")]
    Agent("a", tools=[sleep, wait_for_signal], model=ScriptedModel(script))
    code, _, err = run("a", "Go")
    assert code == 3
    assert "a: waiting until 20" in err
    assert "a: waiting for the signal paid" in err


def test_a_user_has_only_their_own_permissions(make_user):
    make_user("ann")
    assert run(*REFUND, "--user", "ann")[::2] == (
        1,
        "Starting refund-desk needs the permission noeta_dispatch.start_task.",
    )
    assert run(*REFUND, "--user", "bob")[::2] == (1, "There is no active user named bob.")


@pytest.mark.parametrize("agent", ["assistant", "support"])
def test_with_no_key_it_says_which_variable_to_set(agent):
    code, out, err = run(agent, "Hello")
    assert (code, out) == (1, "")
    assert "Set ANTHROPIC_API_KEY or OPENAI_API_KEY" in err


def test_a_failure_exits_with_its_reason_and_data_prints_as_json():
    Agent("sad", policy=lambda view: Fail("Out of \x1b[2Jstock."))
    Agent("data", policy=lambda view: Finish({"café": [1]}))
    code, out, err = run("sad", "Go")
    assert (code, out) == (1, "")
    assert err.endswith(r"The task did not complete. Out of \x1b[2Jstock.")
    assert run("data", "Go")[:2] == (0, '{"café": [1]}\n')


def test_a_models_control_characters_reach_only_a_pipe():
    nasty = "a\x1b]0;title\x07\x9b2J\u202e\rb"

    @tool(effect="read")
    def look() -> str:
        return nasty

    Agent("a", tools=[look], model=ScriptedModel([[nasty, call("look")], nasty]))
    _, piped, progress = run("a", "Go")
    _, shown, _ = run("a", "Go", stdout=Screen())
    assert piped == f"{nasty}\n"
    assert shown == r"a\x1b]0;title\x07\x9b2J\u202e\rb" + "\n"
    assert progress.count("title") == 2
    assert progress.replace("\n", "").isprintable()


@pytest.mark.cluster
@pytest.mark.parametrize("ending", ["approved", "interrupted"])
def test_with_wait_it_stays_for_a_decision_from_elsewhere(system, ending):
    program = Program("noeta", "run", *REFUND, "--wait")
    try:
        wait_for(lambda: "Waiting for a decision" in program.output)
        if ending == "approved":
            system.approve(Ask.objects.get().id)
        else:
            program.signal_group(signal.SIGTERM)
        outcome = (program.process.wait(30), Task.objects.get().status, Refund.objects.count())
    finally:
        program.close()
    assert outcome == ((0, "completed", 1) if ending == "approved" else (130, "cancelled", 0))
