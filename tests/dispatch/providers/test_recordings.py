"""Bodies recorded from real vendors, served over loopback."""

import json

import pytest

from dispatch.providers.base import ProviderError
from tests.dispatch.providers.helpers import Exchange, complete, outside_data
from tests.support.model_server import APIS, RawBody

pytestmark = pytest.mark.database_free


def replay(name, exchange=None):
    expected = json.loads(outside_data("wire/expected.json").read_text())[name]
    kind = "text/event-stream" if name.endswith(".sse") else "application/json"
    body = RawBody(outside_data(f"wire/{name}").read_bytes(), expected["status"], kind)
    return complete(expected["api"], body, exchange)


def outcome(name):
    exchange = Exchange()
    try:
        reply = replay(name, exchange)
    except ProviderError as error:
        return {"error": True, "retry": error.transient}
    assert exchange.text == reply.text
    assert exchange.thinking == "".join(thinking.text for thinking in reply.thinking)
    return {
        "text": reply.text,
        "tool_calls": [{"name": c.name, "arguments": json.loads(c.arguments)} for c in reply.calls],
        "input_tokens": reply.usage.input_tokens,
        "output_tokens": reply.usage.output_tokens,
    }


@pytest.mark.parametrize("api", APIS)
def test_every_recording_gives_its_expected_entry(api):
    folder = outside_data("wire")
    entries = json.loads((folder / "expected.json").read_text())
    assert set(entries) == {path.name for path in folder.iterdir()} - {"LICENSE", "expected.json"}
    assert {entry["api"] for entry in entries.values()} == set(APIS)
    for name, entry in entries.items():
        if entry["api"] == api:
            got = outcome(name) | {"api": api, "status": entry["status"]}
            assert {key: got.get(key) for key in entry} == entry, name


@pytest.mark.parametrize(
    ("name", "count", "proof"),
    [
        ("anthropic-thinking.sse", 1, "signature"),
        ("anthropic-redacted-thinking.sse", 2, "data"),
        ("responses-reasoning-then-tool-call.sse", 1, "encrypted_content"),
    ],
)
def test_signed_thinking_is_kept_as_it_came(name, count, proof):
    blocks = [json.loads(thinking.block) for thinking in replay(name).thinking]
    assert len(blocks) == count
    recorded = outside_data(f"wire/{name}").read_text()
    assert all(block[proof] and f'"{block[proof]}"' in recorded for block in blocks)


@pytest.mark.parametrize(
    "name", ["groq-tool-call-with-reasoning.sse", "mistral-content-as-list.sse"]
)
def test_unsigned_thinking_is_shown_but_not_kept_for_replay(name):
    (thinking,) = replay(name).thinking
    assert thinking.text
    assert thinking.block is None
