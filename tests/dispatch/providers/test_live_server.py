"""Opt-in: a conversation with a real compatible server. docs/models.md says how to start one."""

import os

import pytest

from dispatch.providers.openai_chat import OpenAIChat
from dispatch.providers.openai_responses import OpenAIResponses
from dispatch.testing import run_until_idle
from ledger.messages import Message
from tests.dispatch.engine.helpers import payloads, run
from tests.dispatch.providers.helpers import Exchange, request_of

URL, MODEL = os.environ.get("NOETA_TEST_LIVE_URL"), os.environ.get("NOETA_TEST_LIVE_MODEL")

pytestmark = [
    pytest.mark.database_free,
    pytest.mark.skipif(
        not (URL and MODEL), reason="NOETA_TEST_LIVE_URL and NOETA_TEST_LIVE_MODEL are not set"
    ),
    pytest.mark.parametrize("adapter", [OpenAIChat, OpenAIResponses]),
]


def live(adapter, tokens):
    return adapter(MODEL, base_url=URL, max_output_tokens=tokens, options={"temperature": 0})


def test_a_conversation_keeps_its_history(noeta, adapter):
    goal = "What is the capital of France?"
    task = run(noeta, live(adapter, 200), goal, conversation=True, instructions="Be brief.")
    noeta.send(task, "And of Italy?")
    run_until_idle()
    assert noeta.state(task).runtime.awaiting_message
    first, second = payloads(task, "LLMRequestFinished")
    assert "Paris" in first.message.text and "Rome" in second.message.text
    assert second.usage.input_tokens > first.usage.input_tokens + first.usage.output_tokens
    assert (second.usage.estimated, second.cost) == (None, None)


def test_a_reply_arrives_in_pieces_and_the_limit_cuts_it(adapter):
    pieces = []
    exchange = Exchange()
    exchange.write = lambda text, thinking: pieces.append(text)
    request = request_of(Message("user", "Tell a long story."), instructions="", tools=())
    reply = live(adapter, 16).complete(request, exchange)
    assert len(pieces) > 1 and "".join(pieces) == reply.text
    assert reply.usage.output_tokens == 16
    # Over Responses, `transformers serve` reports even a cut reply as completed.
    assert reply.cut == "length" or adapter is OpenAIResponses
