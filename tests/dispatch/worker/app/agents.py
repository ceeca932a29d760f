"""Agents whose goal is a JSON list of calls, with tools that a test can watch and hold up."""

import itertools
import json
import os
import signal
import time
import uuid
from pathlib import Path

from django.conf import settings
from django.contrib.auth.models import Group
from django.db import connection, transaction

from dispatch import conf, toolkit
from dispatch.agents import Agent, ToolContext, tool
from dispatch.providers.base import Provider, Reply
from dispatch.testing import ScriptedModel, call

settings.NOETA["SHUTDOWN_GRACE_SECONDS"] = float(os.environ.get("GRACE_SECONDS", 10))
conf.settings.cache_clear()


def arrive_and_wait(name):
    """Leave a mark in the folder GATES, then wait there for a file of this name."""
    folder = Path(os.environ["GATES"])
    (folder / f"{name}.{os.getpid()}.{uuid.uuid4().hex}").touch()
    while not (folder / name).exists():
        time.sleep(0.05)


def gated(effect):
    @tool(effect=effect, name=effect)
    def wait_at_gate(gate: str) -> str:
        if effect == "atomic":
            Group.objects.create(name=gate)
        arrive_and_wait(gate)
        return f"passed in {os.getpid()}"

    return wait_at_gate


@tool(effect="read")
def count_groups(ctx: ToolContext) -> int:
    return Group.objects.count()


@tool(effect="read")
def die(gate: str) -> None:
    arrive_and_wait(gate)
    os._exit(1)


@tool
def enqueue() -> None:
    from django_q.tasks import async_task

    async_task("math.floor", 1.5)


@tool
def leave_open(how: str) -> None:
    if how == "autocommit":
        transaction.set_autocommit(False)
    elif how == "atomic":
        transaction.atomic().__enter__()
    else:
        connection.cursor().execute("BEGIN")
    Group.objects.create(name=how)


@tool(effect="atomic")
def hang_up() -> None:
    Group.objects.create(name="before")
    connection.close()
    Group.objects.create(name="after")


def follow_the_goal(request):
    calls = json.loads(request.messages[0].text)
    if request.turn >= len(calls):
        return "Done."
    name, arguments = calls[request.turn]
    return call(name, **arguments)


class Talker(Provider):
    name = "talker"

    def complete(self, request, exchange):
        def talk():
            exchange.write("So far")
            arrive_and_wait("talk")
            return Reply("So far, and the rest.")

        return exchange.detached(talk)


tools = [*map(gated, ("read", "atomic", "external")), count_groups, die, enqueue, toolkit.sleep]
tools += [leave_open, hang_up]
Agent("scripted", tools=tools, model=ScriptedModel(follow_the_goal))
Agent("talker", model=Talker())


def after_losing_the_connection(result):
    attempts = itertools.count()

    def hook(ctx, given):
        if next(attempts) % 2 == 0:
            connection.cursor().execute("SELECT pg_terminate_backend(pg_backend_pid())")
        Group.objects.exists()
        return result

    return hook


Agent(
    "unlucky",
    tools=tools,
    model=ScriptedModel(follow_the_goal),
    guards=[after_losing_the_connection(None)],
    recall=after_losing_the_connection("Recalled."),
)


@tool(effect="read")
def fetch(n: int) -> str:
    # The worker is killed outright, once at each of these turns.
    mark = Path(os.environ["GATES"], f"killed-{n}")
    if n in (250, 500, 750) and not mark.exists():
        mark.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return f"{n} " + "word " * (n * 37 % 400)


def marathon(request):
    if request.summarising:
        return "Much was fetched."
    if request.turn == 0:
        return [call("activate_skill", name="pace"), call("set_todos", todos=[{"text": "Finish"}])]
    return call("fetch", n=request.turn) if request.turn <= 1000 else "Done."


Agent(
    "marathon",
    tools=[fetch, toolkit.set_todos],
    skills={"pace": "Pacing.\nNever sprint."},
    model=ScriptedModel(marathon, context_window=8000),
)
