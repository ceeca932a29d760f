import pytest
from django.core.cache import cache
from knox.models import AuthToken
from rest_framework.test import APIClient

from dispatch.agents import Agent, tool
from dispatch.testing import ScriptedModel, call
from dispatch.toolkit import ask_user, wait_for_signal


@pytest.fixture(autouse=True)
def _fresh_throttles():
    cache.clear()


def client_for(user):
    client = APIClient(enforce_csrf_checks=True)
    client.default_format = "json"
    client.credentials(HTTP_AUTHORIZATION=f"Bearer {AuthToken.objects.create(user)[1]}")
    return client


@pytest.fixture
def api(owner):
    return client_for(owner)


@tool(effect="read", approval="owner")
def pay(amount: int, note: str = "") -> str:
    return f"paid {amount}"


@tool
def crash() -> str:
    raise OSError


@pytest.fixture(autouse=True)
def _agents():
    def then_repeat(first):
        return ScriptedModel(lambda r: r.messages[-1].text if r.turn else first)

    Agent("echo", description="Repeats.", model=ScriptedModel(lambda r: r.messages[-1].text + "!"))
    Agent("payer", tools=[pay], model=then_repeat(call("pay", amount=5)))
    Agent("asker", tools=[ask_user], model=then_repeat(call("ask_user", question="Which?")))
    Agent("waiter", tools=[wait_for_signal], model=then_repeat(call("wait_for_signal", kind="go")))
    Agent("crasher", tools=[crash], model=then_repeat(call("crash")))


def failure(response):
    """Status, code and field, once the body is seen to have the one shape."""
    body = response.json()
    assert set(body) == {"code", "message", "field"} and body["message"]
    return response.status_code, body["code"], body["field"]
