"""Agents for the adapters' cluster tests. NOETA_TEST_CONVERSATIONS names a file to replay."""

import json
import os
from pathlib import Path

from dispatch.agents import Agent
from dispatch.client import Client
from dispatch.tools import Tool


class AnyArguments:
    description = ""
    parameters = '{"type":"object","properties":{}}'
    takes_context = True
    parse = staticmethod(json.loads)


def replaying_agent(name, messages):
    """An agent whose tools give a recording's results, if they are called as it says."""
    calls = [call["function"] for m in messages for call in m.get("tool_calls") or ()]
    results = [m["content"] for m in messages if m["role"] == "tool"]

    def recorded_tool(label):
        def play(ctx, /, **arguments):
            done = sum(m.role == "tool" for m in Client.system().messages(ctx.task_id))
            assert (label, arguments) == (calls[done]["name"], json.loads(calls[done]["arguments"]))
            return results[done]

        return Tool(label, play, AnyArguments())

    tools = [recorded_tool(label) for label in sorted({call["name"] for call in calls})]
    # The model's name tells the server which conversation a request belongs to.
    return Agent(name, messages[0]["content"], tools=tools, model=f"openai-chat:{name}")


def read_conversations(path):
    lines = map(json.loads, Path(path).read_text().splitlines())
    return {f"replay-{line['id']}": line["messages"] for line in lines}


def define_agents(path=None):
    for adapter in ("anthropic", "openai", "openai-chat"):
        Agent(adapter, model=f"{adapter}:test-model")
    for name, messages in read_conversations(path).items() if path else ():
        replaying_agent(name, messages)


if __package__ in os.environ.get("NOETA_APPS", ""):
    define_agents(os.environ.get("NOETA_TEST_CONVERSATIONS"))
