"""An errand that uses every kind of wait and every effect.

Group rows stand for business rows, and lines in the file CHAOS_TRACE for the outside world.
"""

import os
import time
import uuid
from pathlib import Path

from django.contrib.auth.models import Group

from dispatch import toolkit
from dispatch.agents import Agent, ToolContext, tool
from dispatch.testing import ScriptedModel, call

ANSWER = "north south paid paid reserved mailed yes passed 7 packed"


def trace(*words):
    with Path(os.environ["CHAOS_TRACE"]).open("a") as world:
        world.write(" ".join(words) + "\n")
    # Gives faults something to land in.
    time.sleep(float(os.environ.get("CHAOS_PAUSE", 0)))


def write_row(ctx):
    # Unique, so that the database would accept a second one.
    Group.objects.create(name=f"{ctx.idempotency_key} {uuid.uuid4()}")
    trace("atomic", ctx.idempotency_key)


@tool(effect="read")
def look(ctx: ToolContext, at: str) -> str:
    Group.objects.exists()
    trace("read", ctx.idempotency_key)
    return at


@tool(effect="atomic")
def pay(ctx: ToolContext) -> str:
    write_row(ctx)
    return "paid"


@tool(effect="atomic", approval="owner")
def pay_more(ctx: ToolContext) -> str:
    return pay(ctx)


@tool(effect="idempotent")
def reserve(ctx: ToolContext) -> str:
    trace("idempotent", ctx.idempotency_key)
    return "reserved"


@tool
def mail(ctx: ToolContext) -> str:
    trace("external", ctx.idempotency_key)
    return "mailed"


TURNS = [
    [call("look", at="north"), call("look", at="south")],
    [call("pay"), call("pay_more")],
    call("reserve"),
    call("mail"),
    call("ask_user", question="Go on?"),
    call("sleep", seconds=0.2),
    call("wait_for_signal", kind="go"),
    call("delegate", tasks=[{"agent": "packer", "goal": "Pack"}] * 2),
]


def errand(request):
    trace("model", request.messages[0].text, str(request.turn))
    if request.turn < len(TURNS):
        return TURNS[request.turn]
    seen = " ".join(message.text for message in request.messages if message.role == "tool")
    return " ".join(word for word in ANSWER.split() if word in seen)


Agent("packer", tools=[pay], model=ScriptedModel([call("pay"), "packed"]))
Agent(
    "errand",
    tools=[
        look,
        pay,
        pay_more,
        reserve,
        mail,
        toolkit.ask_user,
        toolkit.sleep,
        toolkit.wait_for_signal,
    ],
    subagents=["packer"],
    model=ScriptedModel(errand),
    on_finish=lambda ctx, state: write_row(ctx),
)
