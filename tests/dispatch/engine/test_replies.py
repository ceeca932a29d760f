import threading
from dataclasses import dataclass
from decimal import Decimal

import msgspec
import pydantic
import pytest

from dispatch.agents import Limits, tool
from dispatch.providers.base import ProviderError, Reply
from dispatch.testing import call, run_until_idle
from ledger.messages import Thinking, ToolCall
from tests.dispatch.engine.helpers import Spy, payloads, results, run, texts


@pytest.fixture
def add():
    @tool(approval="owner")
    def add(a: int, b: int = 0) -> int:
        raise AssertionError("never approved")

    return add


@tool(effect="read")
def ping(n: int = 0) -> str:
    return f"pong {n}"


@pytest.mark.parametrize("arguments", ['{"a":1 "b":2}', '{"a":"1"}', '{"a":1,"c":2}', "[]", "{}"])
def test_bad_arguments_are_neither_run_nor_sent_for_approval(noeta, add, arguments):
    task = run(noeta, [ToolCall("", "add", arguments), "Sorry."], tools=[add])
    (result,) = results(noeta, task)
    assert (result.failure, "not valid" in result.text) == ("error", True)
    assert (payloads(task, "AskOpened"), noeta.state(task).status) == ([], "completed")


def test_empty_arguments_are_an_empty_object(noeta):
    assert texts(noeta, run(noeta, [ToolCall("", "ping", ""), "."], tools=[ping])) == ["pong 0"]


def test_an_unknown_tool_is_answered_with_the_real_ones(noeta):
    task = run(noeta, [call("pi\0ng"), call("sleep", seconds=1), "."], tools=[ping])
    assert all(text.endswith("The tools are: ping.") for text in texts(noeta, task))


def test_a_call_cut_off_by_the_limit_never_runs(noeta):
    cut = Reply(calls=(call("ping", n=1), call("ping", n=2)), cut="length")
    first, second = texts(noeta, run(noeta, [cut, "."], tools=[ping]))
    assert (first, "cut off" in second) == ("pong 1", True)


def test_text_cut_off_by_the_limit_is_continued(noeta):
    task = run(noeta, [Reply("One, ", cut="length"), Reply("two, ", cut="length"), "three."])
    assert noeta.state(task).answer == "One, two, three."
    endless = run(noeta, lambda request: Reply("more", cut="length"))
    assert noeta.state(endless).status == "failed"


def test_repeated_and_empty_call_ids_still_pair_up(noeta):
    same = [ToolCall(given, "ping", f'{{"n":{n}}}') for n, given in enumerate(["x", "x", ""])]
    messages = noeta.messages(run(noeta, [same, same[:1], "."], tools=[ping]))
    calls = {each.id: each.arguments for m in messages for each in m.calls or ()}
    assert len(calls) == 4
    assert all(m.text[-1] == calls[m.call_id][-2] for m in messages if m.role == "tool")


def test_reads_overlap_and_changes_run_in_order(noeta):
    together, order = threading.Barrier(3, timeout=10), []

    @tool(effect="read")
    def look(n: int) -> int:
        together.wait()
        order.append("look")
        return n

    @tool
    async def change(n: int) -> int:
        order.append(n)
        return n

    turn = [call("change", n=1), *(call("look", n=n) for n in (2, 3, 4)), call("change", n=5)]
    assert texts(noeta, run(noeta, [turn, "."], tools=[look, change])) == list("12345")
    assert order == [1, "look", "look", "look", 5]


def test_a_transient_error_waits_on_a_durable_timer(noeta, clock):
    errors = [ProviderError("rate_limited", "Slow down.", retry_after=90)]
    model = Spy(lambda request: errors.pop() if errors else "Done.")
    task = run(noeta, model)
    clock.advance(89)
    run_until_idle()
    assert (noeta.task(task).reason, len(model.requests)) == ("retry", 1)

    clock.advance(2)
    run_until_idle()
    assert noeta.state(task).answer == "Done."


@pytest.mark.parametrize(("kind", "attempts"), [("unavailable", 8), ("authentication", 1)])
def test_errors_end_in_a_stop_that_resume_mends(noeta, clock, kind, attempts):
    broken = [True]
    model = Spy(lambda request: ProviderError(kind, "It broke.") if broken else "Done.")
    task = run(noeta, model)
    for _ in range(10):
        clock.advance(100)
        run_until_idle()
    stop = noeta.state(task).runtime.stop
    assert (stop.code, stop.detail, len(model.requests)) == (kind, "It broke.", attempts)

    broken.clear()
    assert noeta.resume(task) == "resumed"
    run_until_idle()
    assert noeta.state(task).answer == "Done."


def test_thinking_goes_back_only_after_the_prefix_that_it_was_signed_for(noeta):
    thought = (Thinking("Hm.", '{"signature":"s"}'),)
    script = [Reply("One.", thinking=thought), "Two.", "Three."]
    first, other = Spy(script), Spy(script, name="other")
    task = run(noeta, first, conversation=True)
    noeta.send(task, "More")
    run_until_idle()
    assert first.requests[1].messages[1].thinking == thought

    noeta.send(task, "More")
    run(noeta, other)
    assert [m.thinking for m in other.requests[0].messages] == [None] * 5


def test_the_same_call_again_and_again_is_denied_then_stopped(noeta):
    task = run(noeta, lambda request: call("ping"), tools=[ping])
    state = noeta.state(task)
    assert [m.failure for m in results(noeta, task)] == [None] * 5 + ["denied"] * 4
    assert (state.runtime.stop.code, state.governance.denials[0].by) == ("repetition", "repetition")


def test_iterations_are_limited(noeta):
    def script(request):
        return call("ping", n=request.turn) if request.turn < 6 else "Done."

    task = run(noeta, script, tools=[ping], limits=Limits(iterations=4))
    assert (noeta.state(task).runtime.stop.code, len(texts(noeta, task))) == ("iteration_limit", 4)
    noeta.resume(task)
    run_until_idle()
    assert noeta.state(task).answer == "Done."


@dataclass
class Plain:
    total: Decimal


class Validated(pydantic.BaseModel):
    total: Decimal


class Packed(msgspec.Struct):
    total: Decimal


@pytest.mark.parametrize("kind", [Plain, Validated, Packed])
def test_a_typed_answer_is_validated_and_corrected(noeta, kind):
    model = Spy(["It is 3.", '{"sum": 3}', '```json\n{"total": "3.10"}\n```'])
    task = run(noeta, model, output=kind)
    assert noeta.state(task).answer == {"total": "3.10"}
    assert '"total"' in model.requests[0].output_schema
    assert "total" in model.requests[2].messages[-1].text


def test_corrections_are_bounded(noeta):
    model = Spy(lambda request: "No.")
    task = run(noeta, model, output=Plain)
    assert (noeta.state(task).failure.code, len(model.requests)) == ("invalid_output", 4)
