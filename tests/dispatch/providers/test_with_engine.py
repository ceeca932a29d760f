"""What goes wrong on the wire, as the owner of a task sees it."""

import json
from decimal import Decimal

import pytest
from pydantic import BaseModel

from dispatch import clock as real_clock
from dispatch.agents import Agent, tool
from dispatch.engine.exchange import MAX_FAILURES
from dispatch.providers.base import Price
from dispatch.testing import run_until_idle
from ledger import log
from tests.dispatch.engine.helpers import payloads, results, run
from tests.dispatch.providers.helpers import each_api
from tests.support.model_server import Answer, Call, Error, ModelServer, Think


@pytest.fixture
def ran():
    return []


@pytest.fixture
def act(ran):
    @tool(effect="read")
    def act(n: int = 0) -> str:
        ran.append(n)
        return ""

    return act


@each_api
def test_a_reply_that_broke_off_is_no_reply_and_is_asked_for_again(noeta, clock, act, ran, api):
    broken = [Answer(["Half", Call("act", "{}")], then=then) for then in ("error", "end", "drop")]
    with ModelServer([*broken, Error(503), "Whole."]) as server:
        task = run(noeta, server.provider(api), tools=[act])
        for _ in range(4):
            assert noeta.state(task).status == "suspended"
            clock.advance(60)
            run_until_idle()
    assert [message.text for message in noeta.messages(task)] == ["Go", "Whole."]
    assert (noeta.state(task).answer, ran) == ("Whole.", [])
    assert len({request.raw for request in server.requests}) == 1


@each_api
def test_retry_after_sets_a_durable_timer(noeta, clock, api):
    with ModelServer([Error(429, headers={"retry-after": "300"}), "Done."]) as server:
        task = run(noeta, server.provider(api))
        assert 240 < (noeta.state(task).runtime.retry_at - real_clock.now()).total_seconds() <= 300
        for seconds, requests in ((200, 1), (101, 2)):
            clock.advance(seconds)
            run_until_idle()
            assert len(server.requests) == requests
    assert noeta.state(task).answer == "Done."


@each_api
def test_retries_are_bounded_and_resume_carries_on(noeta, clock, api):
    with ModelServer([*[Error(500)] * MAX_FAILURES, "Done."]) as server:
        task = run(noeta, server.provider(api))
        for _ in range(MAX_FAILURES + 2):
            clock.advance(600)
            run_until_idle()
        assert noeta.state(task).runtime.stop.code == "unavailable"
        assert len(server.requests) == MAX_FAILURES
        noeta.resume(task)
        run_until_idle()
    assert noeta.state(task).answer == "Done."


@each_api
def test_a_refusal_stops_with_its_cause_and_resumes_once_mended(noeta, clock, api):
    key = "made-up-SECRET"
    errors = {
        "invalid_request": Error(400, f"No such effort for {key}."),
        "authentication": Error(401, f"Wrong key {key}."),
        "model_not_found": Error(404),
    }
    with ModelServer([*errors.values(), "Done."]) as server:
        task = run(noeta, server.provider(api, api_key=key))
        for code, error in errors.items():
            clock.advance(3600)
            run_until_idle()
            stop = noeta.state(task).runtime.stop
            assert stop.code == code and str(error.status) in stop.detail
            noeta.resume(task)
            run_until_idle()
    assert noeta.state(task).answer == "Done."
    assert "SECRET" not in repr(log.read(task))


def test_a_missing_key_stops_the_task_until_it_is_set(noeta, monkeypatch):
    task = noeta.start(Agent("a", model="anthropic:test-model"), "Go")
    run_until_idle()
    assert "Set ANTHROPIC_API_KEY" in noeta.state(task).runtime.stop.detail
    with ModelServer(["Done."]) as server:
        for name, value in server.environ.items():
            monkeypatch.setenv(name, value)
        noeta.resume(task)
        run_until_idle()
    assert noeta.state(task).answer == "Done."


@each_api
def test_bad_calls_are_never_run_and_later_requests_stay_valid(noeta, act, ran, api):
    calls = [Call("act", '{"n":1 "b":2}', ""), Call("act", "", ""), Call("a.b", "{}", "")]
    cut = Answer([Think("Hm."), Call("act", '{"n": 7}'), Think("So", signed=False)], cut="length")
    with ModelServer([calls, cut, "Done."]) as server:
        task = run(noeta, server.provider(api), tools=[act])
    assert (noeta.state(task).answer, ran) == ("Done.", [0])
    assert sorted(bool(result.failure) for result in results(noeta, task)) == [0, 1, 1, 1]


@each_api
def test_an_overflow_error_leads_to_compaction(noeta, act, api):
    turns = [["Thinking aloud. " * 50, Call("act", {"n": n})] for n in range(3)]
    overflow = Error(400, "The prompt has 9018 tokens, but the model takes at most 8192.")
    with ModelServer([*turns, overflow, "The summary.", "Done."]) as server:
        task = run(noeta, server.provider(api), tools=[act])
    assert noeta.state(task).answer == "Done."
    assert len(payloads(task, "ContextCompacted")) == 1
    assert "The summary." in json.dumps(server.requests[-1].messages)


@each_api
def test_a_typed_answer_and_its_cost_are_recorded(noeta, api):
    class Total(BaseModel):
        amount: int

    answer = Answer('{"amount": 3}', input_tokens=1000, cached_tokens=400, output_tokens=100)
    with ModelServer([answer]) as server:
        task = run(noeta, server.provider(api, price=Price(10, 50, cache_read=1)), output=Total)
    state = noeta.state(task)
    assert (state.answer, state.governance.spend.cost) == ({"amount": 3}, Decimal("0.0114"))
    assert b"json_schema" in server.requests[0].raw
