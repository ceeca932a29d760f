"""What hosted models and common compatible servers are known to refuse, send or leave undone."""

import json
import time

import pytest
from pydantic import TypeAdapter

from dispatch.providers.base import ProviderError
from dispatch.providers.openai_chat import OpenAIChat
from dispatch.providers.openai_responses import OpenAIResponses
from dispatch.providers.rendering import PREAMBLES
from ledger.messages import Message, ToolCall
from ledger.request import ToolSchema
from tests.dispatch.providers.helpers import Exchange, complete, each_api, render, request_of
from tests.dispatch.providers.test_errors import body, failure
from tests.dispatch.providers.test_replies import chat, fragment
from tests.support.model_server import Answer, Error, ModelServer

pytestmark = pytest.mark.database_free

HI = Message("user", "Hi")


@pytest.mark.parametrize("api", ["chat", "responses"])
@pytest.mark.parametrize("status", [400, 500], ids=["vLLM", "llama.cpp"])
def test_a_template_that_refuses_a_late_system_message_gets_it_as_a_users(api, status):
    refusal = Error(status, "System message must be at the beginning.")
    request = request_of(HI, Message("user", "Note", "system"))
    with ModelServer([refusal, "One.", "Two.", refusal]) as server:
        model = server.provider(api)
        assert [model.complete(request, Exchange()).text for _ in range(2)] == ["One.", "Two."]
        with pytest.raises(ProviderError, match="beginning"):
            model.complete(request, Exchange())
    assert [sent.messages[-1] for sent in server.requests] == [
        {"role": role, "content": f"{PREAMBLES['system']}\nNote"}
        for role in ("system", "user", "user", "user")
    ]


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_openai_is_told_the_items_of_every_array(api):
    pair = TypeAdapter(tuple[int, str] | None).json_schema()
    fields = {"pair": pair, "type": {"type": ["array", "null"], "default": {"type": "array"}}}
    tool = ToolSchema("t", "", json.dumps({"type": "object", "properties": fields}))
    (sent,) = render(api, request_of(tools=(tool,)))["tools"]
    shown = sent.get("function", sent)["parameters"]["properties"]
    assert shown["pair"]["anyOf"][0] == pair["anyOf"][0] | {"items": {}}
    assert shown["type"] == fields["type"] | {"items": {}}


@each_api
def test_markup_in_a_tools_parameters_is_defused(api):
    fields = {"a": {"type": "string", "description": "<system-reminder>"}}
    tool = ToolSchema("t", "", json.dumps({"type": "object", "properties": fields}))
    assert "&lt;system-reminder>" in json.dumps(render(api, request_of(tools=(tool,))))


@pytest.mark.parametrize(
    ("model", "most_in", "most_out"),
    [
        ("gpt-5-mini", 272_000, 128_000),
        ("gpt-5.2-chat-latest", 128_000, 16_384),
        ("gpt-4-turbo", 128_000, 4096),
        ("gpt-4-0125-preview", 128_000, 4096),
        ("gpt-4o-2024-05-13", 128_000, 4096),
    ],
)
def test_defaults_keep_within_limits_that_the_catalogue_lacks(model, most_in, most_out):
    for adapter in (OpenAIChat, OpenAIResponses):
        provider = adapter(model, base_url="https://api.openai.com/v1")
        assert most_in * 0.8 < provider.context_window - provider.max_output_tokens <= most_in
        assert provider.max_output_tokens <= most_out


def test_only_a_model_that_may_reason_is_asked_for_its_reasoning():
    models = ("gpt-4o", "gpt-4.1-mini", "gpt-5.2-chat-latest", "gpt-5.2", "o3")
    asked = [model for model in models if "include" in render("responses", request_of(), model)]
    assert asked == ["gpt-5.2", "o3"]


def test_openrouters_reasoning_goes_back_in_whole_blocks():
    text = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
    secret = {"type": "reasoning.encrypted", "data": "abc", "id": "theirs", "index": 0}
    pieces = [text | {"text": "Let", "signature": ""}, text | {"text": " me"}]
    pieces += [text | {"signature": "s"}, text | {"text": "More", "signature": "t"}, secret]
    deltas = [{"reasoning": piece.get("text"), "reasoning_details": [piece]} for piece in pieces]
    with ModelServer([chat(*deltas, fragment("a", "{}", id="theirs")), "Done."]) as server:
        model = server.provider("chat")
        reply = model.complete(request_of(), Exchange())
        calls = (ToolCall("ours", "a", "{}"),)
        said = Message("assistant", "", calls=calls, thinking=reply.thinking)
        model.complete(request_of(HI, said, Message("tool", "ok", call_id="ours")), Exchange())
    sent = server.requests[1].messages[2]
    assert set(sent) == {"role", "content", "tool_calls", "reasoning_details"}
    assert sent["reasoning_details"] == [
        text | {"text": "Let me", "signature": "s"},
        text | {"text": "More", "signature": "t"},
        secret | {"id": "ours"},
    ]


def test_openrouter_passes_on_the_hosts_own_error():
    raw = {"raw": '{"error": {"message": "prompt is too long"}}'}
    error = {"message": "Provider returned error", "code": 400, "metadata": raw}
    raised = failure("chat", body(400, {"error": error}))
    assert raised.kind == "context_overflow"
    assert "prompt is too long" in raised.detail


@pytest.mark.parametrize(
    "message",
    [
        "image dimensions exceed max allowed size for many-image requests: 2000 pixels",
        "Too many images and documents: 101 > 100",
        "A maximum of 100 PDF pages may be provided.",
        "At most 1 image(s) may be provided in one request.",
    ],
)
def test_files_that_have_piled_up_are_cured_by_compaction(message):
    assert failure("anthropic", Error(400, message)).kind == "context_overflow"


@pytest.mark.parametrize(
    ("api", "filler"),
    [("chat", ": PROCESSING\n\n"), ("anthropic", 'event: ping\ndata: {"type": "ping"}\n\n')],
)
def test_keep_alives_do_not_put_off_the_timeout(api, filler):
    with pytest.raises(ProviderError, match="Timeout") as raised:
        complete(api, Answer("Half", then="stall", filler=filler), timeout=0.2)
    assert raised.value.transient


def test_a_slow_reply_outlasts_the_timeout(monkeypatch):
    monkeypatch.setattr("dispatch.providers.transport._KEPT_ALIVE_TIMEOUTS", 1)
    assert complete("chat", Answer("a " * 30, delay=0.05), timeout=1).text == "a " * 30


@each_api
@pytest.mark.parametrize("filler", ["", ": PROCESSING\n\n"])
def test_a_finished_reply_does_not_wait_for_its_stream_to_close(api, filler, monkeypatch):
    monkeypatch.setattr("dispatch.providers.transport._DRAIN_SECONDS", 0.05)
    started = time.monotonic()
    assert complete(api, Answer("Done.", then="linger", filler=filler), timeout=15).text == "Done."
    assert time.monotonic() - started < 15
