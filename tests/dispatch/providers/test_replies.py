"""From each vendor's stream to a neutral reply."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from dispatch.providers.base import Aborted, ProviderError
from ledger.canonical import clean_text
from ledger.messages import Message, Usage
from tests.dispatch.providers.helpers import Exchange, complete, each_api, render, request_of
from tests.support.model_server import Answer, Call, ModelServer, RawBody, Think

pytestmark = pytest.mark.database_free


def stream(*events):
    return RawBody("".join(f"data: {json.dumps(event)}\n\n" for event in events).encode())


def chat(*deltas, finish="stop"):
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas]
    return stream(*chunks, {"choices": [{"finish_reason": finish}]})


@each_api
def test_text_thinking_calls_and_usage(api):
    parts = [Think("Let me see."), "One moment. 🦓", Call("a", '{"zebra": 1, "a": 2}'), Call("b")]
    exchange = Exchange()
    reply = complete(api, Answer(parts, input_tokens=100, cached_tokens=60), exchange)
    assert reply.text == exchange.text == "One moment. 🦓"
    assert [thinking.text for thinking in reply.thinking] == [exchange.thinking] == ["Let me see."]
    assert [(c.name, c.arguments) for c in reply.calls] == [
        ("a", '{"zebra": 1, "a": 2}'),
        ("b", ""),
    ]
    assert reply.usage == Usage(100, 10, cache_read_tokens=60)
    assert reply.cut is None


@each_api
@pytest.mark.parametrize("cut", ["length", "refusal"])
def test_a_cut_reply_says_so_and_keeps_what_came(api, cut):
    reply = complete(api, Answer(["So", Call("a", '{"x": ')], cut=cut))
    assert (reply.text, reply.calls[0].arguments, reply.cut) == ("So", '{"x": ', cut)


@each_api
def test_thinking_cut_before_its_signature_has_no_block(api):
    (thinking,) = complete(api, Answer([Think("Half a", signed=False)], cut="length")).thinking
    assert (thinking.text, thinking.block) == ("Half a", None)


@pytest.mark.parametrize("api", ["anthropic", "responses"])
def test_interleaved_thinking_goes_back_verbatim_and_in_order(api):
    parts = [Think("one"), Think(""), "Text.", Think("two"), Call("a", "{}", "c1"), Think("three")]
    with ModelServer([[*parts, Call("b", "{}", "c2")], "Done."]) as server:
        model = server.provider(api)
        reply = model.complete(request_of(), Exchange())
        said = Message("assistant", reply.text, calls=reply.calls, thinking=reply.thinking)
        results = [Message("tool", "ok", call_id=call.id) for call in reply.calls]
        model.complete(request_of(Message("user", "Hi"), said, *results), Exchange())
    sent = server.requests[1]
    items = sent.messages[1]["content"] if api == "anthropic" else sent.messages[1:-2]
    blocks = [json.loads(thinking.block) for thinking in reply.thinking]
    assert [index for index, item in enumerate(items) if item in blocks] == [0, 1, 3, 5]
    assert [item for item in items if item in blocks] == blocks


def test_anthropic_input_includes_both_kinds_of_cached_tokens_and_other_blocks_are_passed_over():
    usage = {"input_tokens": 5, "cache_read_input_tokens": 70, "cache_creation_input_tokens": 25}
    blocks = [{"type": "redacted_thinking", "data": "x"}, {"type": "server_tool_use", "name": "s"}]
    events = [{"type": "message_start", "message": {"usage": usage}}, {"type": "ping"}]
    for block in blocks:
        events += [{"type": "content_block_start", "content_block": block}]
        events += [{"type": "content_block_stop"}]
    end = {
        "type": "message_delta",
        "delta": {},
        "usage": {"output_tokens": 3, "input_tokens": None},
    }
    reply = complete("anthropic", stream(*events, end, {"type": "message_stop"}))
    assert reply.usage == Usage(100, 3, 70, 25)
    assert [json.loads(thinking.block) for thinking in reply.thinking] == blocks[:1]
    assert reply.calls == ()


def test_anthropic_arguments_that_come_whole_are_not_lost():
    block = {"type": "tool_use", "id": "c", "name": "a", "input": {"zebra": 1, "a": "é"}}
    start = {"type": "content_block_start", "content_block": block}
    (call,) = complete("anthropic", stream(start, {"type": "message_stop"})).calls
    assert call.arguments == '{"zebra": 1, "a": "é"}'


def test_the_rules_refuse_thinking_whose_prefix_has_changed():
    with ModelServer([[Think("Hm."), "Hello."]]) as server:
        reply = server.provider("anthropic").complete(request_of(), Exchange())
    hi = Message("user", "Hi")
    history = (hi, Message("assistant", reply.text, thinking=reply.thinking), hi)
    render("anthropic", request_of(*history))
    with pytest.raises(AssertionError, match="different conversation"):
        render("anthropic", request_of(*history, instructions="Changed."))


def test_a_reply_that_anthropic_says_to_discard_is_tried_again():
    end = {"type": "message_delta", "delta": {"stop_reason": "schema_enforcement_failed"}}
    with pytest.raises(ProviderError) as raised:
        complete("anthropic", stream(end, {"type": "message_stop"}))
    assert raised.value.transient


def fragment(name=None, arguments=None, **fields):
    return {"tool_calls": [{"function": {"name": name, "arguments": arguments}, **fields}]}


@pytest.mark.parametrize(
    "fragments",
    [
        [fragment("a", '{"x": 1}'), fragment("b", "{"), fragment(None, "}")],
        [fragment("a", {"x": 1}, index=0, id="1"), fragment("b", "{}", index=0, id="2")],
        [
            fragment("a", '{"x"', index=0, id=""),
            fragment("b", "{}", index=1, id=""),
            fragment("a", ": 1}", index=0),
        ],
    ],
    ids=["no index", "one index", "interleaved"],
)
def test_compatible_servers_ways_of_splitting_calls(fragments):
    reply = complete("chat", chat(*fragments))
    assert [(call.name, call.arguments) for call in reply.calls] == [("a", '{"x": 1}'), ("b", "{}")]
    assert reply.usage is None


def test_chat_content_as_a_list_and_a_refusal():
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}
    reply = complete("chat", chat({"content": [thought]}, {"refusal": "No."}))
    assert (reply.thinking[0].text, reply.text, reply.cut) == ("Hm", "No.", "refusal")


def test_chat_reasoning_goes_back_to_servers_that_require_it():
    signature = {"google": {"thought_signature": "abc"}}
    first = chat({"reasoning_content": "Hm"}, fragment("a", "{}", id="c", extra_content=signature))
    with ModelServer([first, "Done."]) as server:
        model = server.provider("chat")
        reply = model.complete(request_of(), Exchange())
        said = Message("assistant", "", calls=reply.calls, thinking=reply.thinking)
        result = Message("tool", "ok", call_id="c")
        model.complete(request_of(Message("user", "Hi"), said, result), Exchange())
    sent = server.requests[1].messages[2]
    assert (sent["reasoning_content"], sent["tool_calls"][0]["extra_content"]) == ("Hm", signature)


def test_an_emoji_split_across_events_survives():
    reply = complete("chat", chat({"content": "\ud83e"}, {"content": "\udd93\x00"}))
    assert clean_text(reply.text) == "🦓\x00"


@each_api
def test_calls_share_a_connection(api):
    with ModelServer(["One.", "Two."]) as server:
        for _ in range(2):
            server.provider(api).complete(request_of(), Exchange())
    assert len({request.port for request in server.requests}) == 1


@pytest.mark.parametrize("api", ["anthropic", "chat"])
def test_hundreds_of_streams_run_at_once(api):
    everyone = threading.Barrier(300, timeout=60)

    def script(request):
        everyone.wait()
        return request.body["model"]

    with ModelServer(script) as server, ThreadPoolExecutor(everyone.parties) as pool:
        names = [f"model-{number}" for number in range(everyone.parties)]
        models = [server.provider(api, name, max_output_tokens=99) for name in names]
        replies = pool.map(lambda model: model.complete(request_of(), Exchange()), models)
        assert [reply.text for reply in replies] == names


@each_api
def test_an_abort_while_writing_hangs_up(api):
    class Interrupted(Exchange):
        def write(self, text, thinking=False):
            raise Aborted

    with ModelServer([Answer("Hello", then="stall")]) as server:
        with pytest.raises(Aborted):
            server.provider(api).complete(request_of(), Interrupted())
        assert server.requests[0].hung_up.wait(10)


@each_api
def test_an_abort_during_silence_hangs_up_and_frees_the_thread(api):
    wrote = threading.Event()

    class Interrupted(Exchange):
        def write(self, text, thinking=False):
            wrote.set()

        def detached(self, call):
            self.reading = pool.submit(call)
            assert wrote.wait(30)
            raise Aborted

    exchange = Interrupted()
    with ThreadPoolExecutor() as pool, ModelServer([Answer("Hello", then="stall")]) as server:
        with pytest.raises(Aborted):
            server.provider(api).complete(request_of(), exchange)
        assert server.requests[0].hung_up.wait(10)
        assert isinstance(exchange.reading.exception(10), ProviderError)
