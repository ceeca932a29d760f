"""Agents for a real cluster."""

from django.contrib.auth.models import Group

from dispatch import toolkit
from dispatch.agents import Agent, ToolContext, tool
from dispatch.testing import ScriptedModel, call


@tool(effect="atomic", approval="owner")
def pay(ctx: ToolContext) -> str:
    Group.objects.create(name=ctx.task_id)
    return "paid"


def _writes(count):
    return [call("write", name="a.txt", text=f"shared {n}") for n in range(count)]


def _for_ever(request):
    return call("write", name="a.txt", text=f"shared {request.turn % 5}")


script = [*_writes(5), call("pay"), *_writes(5), "Done."]
Agent("payer", tools=[pay, toolkit.write], model=ScriptedModel(script))
Agent("endless", tools=[toolkit.write], model=ScriptedModel(_for_ever))
