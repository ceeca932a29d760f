import pytest

from dispatch import toolkit
from dispatch.agents import tool
from dispatch.client import Conflict, Invalid
from dispatch.testing import call, run_until_idle
from tests.dispatch.engine.helpers import Spy, payloads, run


@tool
def ship(what: str) -> str:
    return "shipped"


def script(request):
    last = request.messages[-1]
    if request.summarising:
        return "Earlier talk."
    if last.role == "user" and last.text.startswith("Ship"):
        what = last.text[5:]
        todos = call("set_todos", todos=[{"text": what}])
        return [call("ship", what=what), call("write", name="last", text=what), todos]
    return f"Reply {request.turn}"


@pytest.fixture
def model():
    return Spy(script, context_window=8000)


@pytest.fixture
def chat(noeta, model):
    tools = [ship, toolkit.write, toolkit.set_todos]
    task = run(noeta, model, "Ship tea", conversation=True, tools=tools)
    say(noeta, task, "Ship coal")
    return task


def say(client, task, text):
    client.send(task, text)
    run_until_idle()


def seq_of(client, task, text):
    return next(m.seq for m in client.messages(task) if m.text.startswith(text))


def go_back(client, verb, task, text):
    result = getattr(client, verb)(task, seq_of(client, task, text))
    run_until_idle()
    return result or task


@pytest.mark.parametrize("verb", ["rewind", "fork"])
def test_going_back_restores_state_and_tells_of_what_still_stands(noeta, chat, model, verb):
    before, spent = noeta.events(chat), noeta.state(chat).governance.spend
    task = go_back(noeta, verb, chat, "Ship coal")

    state = noeta.state(task)
    assert noeta.events(chat)[: len(before)] == before
    assert (state.status, state.task.todos[0].text, state.governance.spend) == (
        "suspended",
        "tea",
        spent,
    )
    assert noeta.content(task, state.context.files["last"].ref.hash) == b"tea"

    say(noeta, task, "Hello")
    *kept, notice, hello = model.requests[-1].messages
    assert ("coal" in str(kept), hello.text, notice.origin) == (False, "Hello", "system")
    assert ("coal" in notice.text, "tea" in notice.text) == (True, False)


@pytest.mark.parametrize("first", ["rewind", "fork"])
def test_going_back_twice_forgets_no_side_effect(noeta, chat, first):
    task = go_back(noeta, "rewind", go_back(noeta, first, chat, "Ship coal"), "Ship tea")
    (notice,) = noeta.messages(task)
    assert "tea" in notice.text and "coal" in notice.text
    say(noeta, task, "A new goal")
    assert noeta.state(task).task.goal == "A new goal"


@pytest.mark.parametrize("verb", ["rewind", "fork"])
@pytest.mark.parametrize(("to", "summarised"), [("Ship coal", False), ("7 ", True)])
def test_going_back_across_compaction(noeta, chat, verb, to, summarised):
    for n in range(8):
        say(noeta, chat, f"{n} " + "x" * 4000)
    then = noeta.state(chat, at=seq_of(noeta, chat, to) - 1)
    state = noeta.state(go_back(noeta, verb, chat, to))

    assert (state.context.summary, bool(then.context.summary)) == (then.context.summary, summarised)
    shown = [m.text for m in state.runtime.messages if m.origin != "system"]
    assert shown == [m.text for m in then.runtime.messages]


def test_a_fork_repeats_no_record_of_work_or_spending(noeta, chat):
    fork = go_back(noeta, "fork", chat, "Ship coal")
    assert payloads(fork, "ToolCallStarted") == payloads(fork, "LLMRequestFinished") == []
    assert (noeta.task(fork).usage.count(), noeta.state(fork).governance.forked_from) == (0, chat)


def test_only_a_user_message_in_the_current_conversation_is_a_target(noeta, chat):
    coal = seq_of(noeta, chat, "Ship coal")
    noeta.rewind(chat, coal)
    noeta.rewind(chat, coal)
    run_until_idle()
    assert len(payloads(chat, "TaskRewound")) == 1
    for seq in (coal, 1, seq_of(noeta, chat, "Reply"), 10**6, -1, "2"):
        with pytest.raises(Invalid):
            noeta.fork(chat, seq)


def test_an_ended_task_can_be_forked_but_not_rewound(noeta):
    task = run(noeta, ["One.", "Two."])
    with pytest.raises(Conflict):
        noeta.rewind(task, 2)
    fork = noeta.fork(task, 2)
    say(noeta, fork, "Again")
    assert (noeta.state(fork).status, noeta.state(fork).answer) == ("completed", "Two.")
