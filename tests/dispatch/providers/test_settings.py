"""Keys, addresses, windows and prices."""

import subprocess
import sys
from decimal import Decimal

import pytest

from dispatch.providers.anthropic import Anthropic
from dispatch.providers.base import Price, ProviderError
from dispatch.providers.openai_chat import OpenAIChat
from dispatch.providers.openai_responses import OpenAIResponses
from ledger.messages import Usage
from tests.dispatch.providers.helpers import Exchange, each_api, render, request_of
from tests.support.model_server import ADAPTERS, ModelServer

pytestmark = pytest.mark.database_free

LOCAL = "http://127.0.0.1/v1"
USAGE = Usage(100_000, 1000, cache_read_tokens=50_000, cache_write_tokens=10_000)


@pytest.fixture(autouse=True)
def bare_environment(monkeypatch):
    for adapter in ADAPTERS.values():
        for name in (*adapter.vendor.key_variables, adapter.vendor.url_variable):
            monkeypatch.delenv(name, raising=False)


def test_names():
    names = [adapter("m").name for adapter in (Anthropic, OpenAIChat, OpenAIResponses)]
    assert names == ["anthropic:m", "openai-chat:m", "openai:m"]


def test_building_an_adapter_imports_no_sdk():
    code = (
        "import sys; from tests.support.model_server import ADAPTERS\n"
        "[adapter('m') for adapter in ADAPTERS.values()]\n"
        "assert not {'anthropic', 'openai', 'genai_prices', 'httpx2'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


class NeverSends(Exchange):
    def detached(self, call):
        raise AssertionError("The request was about to be sent.")


@pytest.mark.parametrize(
    ("model", "advice"),
    [
        (Anthropic("m"), "Set ANTHROPIC_API_KEY"),
        (OpenAIChat("m"), "Set OPENAI_API_KEY"),
        (OpenAIResponses("m", api_key=" "), "Set OPENAI_API_KEY"),
        (OpenAIChat("m", base_url=LOCAL, api_key="two\nlines"), "characters"),
        (OpenAIChat("m", base_url="localhost:8000"), "http://"),
        (OpenAIChat("m", base_url="http://localhost:port"), "http://"),
    ],
)
def test_a_bad_setting_says_how_to_mend_it(model, advice):
    with pytest.raises(ProviderError, match=advice) as raised:
        model.complete(request_of(), NeverSends())
    assert raised.value.kind == "not_configured"


@pytest.mark.parametrize(
    "settings",
    [{"timeout": 0}, {"context_window": -1}, {"context_window": 100, "max_output_tokens": 100}],
)
def test_impossible_numbers_are_refused(settings):
    with pytest.raises(ValueError, match="must be"):
        Anthropic("m", **settings)


@each_api
def test_the_environments_key_goes_only_to_the_environments_server(api, monkeypatch):
    with ModelServer(["One.", "Two.", "Three."]) as server:
        for name, value in server.environ.items():
            monkeypatch.setenv(name, value)
        for model in (ADAPTERS[api]("m"), server.provider(api), server.provider(api, api_key="k")):
            model.complete(request_of(), Exchange())
    keys = [request.headers["authorization"] for request in server.requests]
    assert keys == ["Bearer loopback-key", "Bearer none", "Bearer k"]


def test_a_listed_model_has_its_window_and_price():
    model = Anthropic("claude-haiku-4-5")
    assert (model.context_window, model.max_output_tokens) == (200_000, 25_000)
    assert model.cost(USAGE) == Price(1, 5, cache_read="0.1", cache_write="1.25").of(USAGE)


def test_given_values_win():
    model = OpenAIChat("gpt-4o", context_window=8000, max_output_tokens=500, price=Price(0, 1))
    assert (model.context_window, model.max_output_tokens) == (8000, 500)
    assert model.cost(USAGE) == Decimal("0.001")


@pytest.mark.parametrize(
    "model",
    [
        OpenAIResponses("no-such-model"),
        OpenAIChat("llama-3.3-70b-versatile", base_url=LOCAL),
        OpenAIChat("gpt-oss-20b", base_url=LOCAL),
        Anthropic("claude-haiku-4-5-distilled-qwen", base_url=LOCAL),
    ],
    ids=lambda model: model.name,
)
def test_an_unknown_price_is_none(model):
    assert model.cost(USAGE) is None
    assert model.context_window == 128_000


def test_a_known_host_has_its_own_prices_and_a_gateway_has_the_vendors():
    assert OpenAIChat("openai/gpt-oss-120b", base_url="https://api.groq.com/openai/v1").cost(USAGE)
    direct = OpenAIChat("gpt-4o").cost(USAGE)
    assert OpenAIChat("gpt-4o-2024-08-06", base_url=LOCAL).cost(USAGE) == direct > 0


def test_each_server_is_told_the_output_limit_in_the_word_it_knows():
    assert render("chat", request_of(), "gpt-4o")["max_completion_tokens"] == 16_000
    assert render("chat", request_of(), "llama")["max_tokens"] == 8192


def test_options_merge_into_the_body_and_none_removes_a_field():
    schema = '{"type":"object","properties":{}}'
    options = {"output_config": {"effort": "low"}, "thinking": {"type": "adaptive"}}
    body = render("anthropic", request_of(output_schema=schema), options=options)
    assert set(body["output_config"]) == {"effort", "format"}
    assert body["thinking"] == {"type": "adaptive"}
    assert "stream_options" not in render("chat", request_of(), options={"stream_options": None})
