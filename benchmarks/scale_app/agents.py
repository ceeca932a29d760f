"""The agents that `benchmarks.scale` runs on real clusters."""

import random
import time

from django.contrib.auth.models import Group

from dispatch import toolkit
from dispatch.agents import Agent, Limits, tool
from dispatch.testing import ScriptedModel, call


def prose(size):
    """It does not compress."""
    return random.randbytes(size // 2).hex()


@tool
def fetch(n: int) -> str:
    return prose(1000)


@tool(effect="atomic")
def touch(n: int) -> int:
    return Group.objects.update(name="touched")


def work(request):
    """The goal is a tool, a number of turns and the model's delay."""
    name, turns, delay = request.messages[0].text.split()
    if float(delay):
        time.sleep(float(delay))
    return [prose(200), call(name, n=request.turn)] if request.turn < int(turns) else "Done."


def lead(request):
    children = [{"agent": "worker", "goal": "fetch 1 0"}] * int(request.messages[0].text)
    return "Done." if request.turn else call("delegate", tasks=children)


endless = Limits(iterations=10**6)
Agent("worker", tools=[fetch, touch], model=ScriptedModel(work), limits=endless)
Agent("lead", subagents=["worker"], model=ScriptedModel(lead))
Agent("chat", model=ScriptedModel(lambda request: prose(200)))
Agent("sleeper", tools=[toolkit.sleep], model=ScriptedModel([call("sleep", seconds=10**6)]))
