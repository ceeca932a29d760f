"""What real servers and workers load. The test's own model server says what the agent does."""

from dispatch.agents import Agent
from dispatch.testing import ScriptedModel
from dispatch.toolkit import ask_user
from tests.dispatch.web.scenes import find_order, refund

Agent("helper", tools=[find_order, refund, ask_user], model="anthropic:test-model")
Agent("echo", model=ScriptedModel(lambda request: request.messages[-1].text))
