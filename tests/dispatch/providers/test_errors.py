"""Every way for a call to fail ends in a ProviderError of the right kind, with no key in it."""

import json
import socket
import time
import traceback

import pytest
from django.utils.http import http_date

from dispatch.providers.base import ProviderError
from tests.dispatch.providers.helpers import Exchange, complete, each_api, request_of
from tests.support.model_server import ADAPTERS, Answer, Call, Error, ModelServer, RawBody

pytestmark = pytest.mark.database_free


def failure(api, reply, **settings):
    with pytest.raises(ProviderError) as raised:
        complete(api, reply, **settings)
    return raised.value


def body(status, error):
    return RawBody(json.dumps(error).encode(), status, "application/json")


SPENT = {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}}
STATUSES = [
    (Error(400, "Unknown parameter."), "invalid_request"),
    (Error(400, "Too much.", "context_length_exceeded"), "context_overflow"),
    (Error(400, "prompt is too long: 210000 tokens > 200000 maximum"), "context_overflow"),
    (Error(400, "input length and `max_tokens` exceed context limit"), "context_overflow"),
    (Error(400, "This model's maximum context length is 4096 tokens."), "context_overflow"),
    (Error(400, "request exceeds the available context size"), "context_overflow"),
    (Error(400, "Your credit balance is too low."), "authentication"),
    (Error(401), "authentication"),
    (Error(402), "authentication"),
    (Error(403), "authentication"),
    (Error(404), "model_not_found"),
    (Error(408), "unavailable"),
    (Error(413), "context_overflow"),
    (Error(429, "Too many tokens a minute; reduce the length of the messages."), "rate_limited"),
    (Error(429, "Check your plan.", "insufficient_quota"), "authentication"),
    (Error(429, "Raise it.", "project_spend_limit_exceeded"), "authentication"),
    (body(429, {"error": SPENT}), "authentication"),
    (body(422, {"detail": [{"msg": "Extra inputs"}]}), "invalid_request"),
    (body(400, [{"error": {"message": "In a list"}}]), "invalid_request"),
    (body(500, {"error": "Only text"}), "unavailable"),
    (RawBody(b"<html>" + b"x" * 100_000, 502, "text/html"), "unavailable"),
    (RawBody(b"", 529), "unavailable"),
]


@each_api
def test_statuses_map_to_kinds_and_the_sdk_never_retries(api):
    with ModelServer([reply for reply, _ in STATUSES]) as server:
        for count, (reply, kind) in enumerate(STATUSES, 1):
            with pytest.raises(ProviderError) as raised:
                server.provider(api).complete(request_of(), Exchange())
            assert (raised.value.kind, len(server.requests)) == (kind, count), reply
            assert f"HTTP {reply.status}" in raised.value.detail
            assert len(raised.value.detail) <= 500


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "7"}, 7),
        ({"retry-after": "7", "retry-after-ms": "250"}, 0.25),
        ({"retry-after": http_date(0)}, 0),
        *[({"retry-after": value}, None) for value in ("soon", "nan", "inf", "-1")],
        ({}, None),
    ],
)
def test_retry_after(headers, seconds):
    assert failure("chat", Error(429, headers=headers)).retry_after == seconds


def test_retry_after_as_a_date():
    error = failure("anthropic", Error(503, headers={"retry-after": http_date(time.time() + 900)}))
    assert 800 < error.retry_after <= 900


@each_api
@pytest.mark.parametrize("then", ["error", "end", "drop"])
def test_a_stream_that_does_not_finish_is_no_reply(api, then):
    assert failure(api, Answer(["Half", Call("a", "{}")], then=then)).kind == "unavailable"


@each_api
def test_silence_times_out(api):
    error = failure(api, Answer("Half", then="stall"), timeout=0.2)
    assert error.kind == "unavailable"
    assert "Timeout" in error.detail


@each_api
@pytest.mark.parametrize(
    "reply",
    [
        RawBody(b""),
        RawBody(b"data: [DONE]\n\n"),
        RawBody(b"data: {oops\n\n"),
        RawBody(b"data: [1]\n\n"),
        RawBody(b"<html>Sign in</html>", content_type="text/html"),
    ],
)
def test_a_body_that_makes_no_sense_is_no_reply(api, reply):
    assert failure(api, reply).kind == "unavailable"


@pytest.mark.parametrize(
    ("api", "event", "kind"),
    [
        ("anthropic", {"type": "error", "error": {"type": "rate_limit_error"}}, "rate_limited"),
        ("chat", {"error": {"code": 400, "message": "No."}, "choices": []}, "invalid_request"),
        ("chat", {"error": {"code": "tool_use_failed", "status_code": 400}}, "unavailable"),
        ("chat", {"choices": [{"finish_reason": "error"}]}, "unavailable"),
        ("responses", {"type": "error", "code": "context_length_exceeded"}, "context_overflow"),
        ("responses", {"type": "error", "error": {"code": "insufficient_quota"}}, "authentication"),
        (
            "responses",
            {"type": "response.failed", "response": {"error": {"code": "invalid_prompt"}}},
            "invalid_request",
        ),
    ],
)
def test_errors_after_200_keep_their_kind(api, event, kind):
    assert failure(api, RawBody(f"data: {json.dumps(event)}\n\n".encode())).kind == kind


@each_api
def test_a_refused_connection_names_the_host_but_not_its_password(api):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{unheard.getsockname()[1]}"
        with pytest.raises(ProviderError) as raised:
            ADAPTERS[api]("m", base_url=f"http://me:pw@{host}").complete(request_of(), Exchange())
    assert raised.value.kind == "unavailable"
    assert raised.value.detail == f"The connection to {host} failed (ConnectError)."


@each_api
@pytest.mark.parametrize("status", [200, 400, 401, 403, 500])
def test_no_key_reaches_a_detail_or_a_traceback(api, status):
    key = "made-up-" + "SECRET" * 2
    message = f"{'.' * 440} Bad keys sk-proj-****{key[-6:]} and {key}"
    event = f"data: {json.dumps({'error': {'message': message}})}\n\n".encode()
    error = failure(api, RawBody(event) if status == 200 else Error(status, message), api_key=key)
    assert "SECRET" not in "".join(traceback.format_exception(error))
    assert "made-up" not in error.detail
