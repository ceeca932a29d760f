from django.contrib.auth.models import Group

from dispatch.agents import Agent
from dispatch.testing import ScriptedModel, run_until_idle
from ledger import log


class Crash(BaseException):
    """Stands for the death of the worker: nothing catches it."""


class Spy(ScriptedModel):
    """A scripted model that keeps its requests."""

    def __init__(self, script, **options):
        super().__init__(script, **options)
        self.requests = []

    def complete(self, request, exchange):
        self.requests.append(request)
        return super().complete(request, exchange)


def run(client, script, goal="Go", conversation=False, **options):
    """Define the agent "a", start it and run until idle."""
    model = script if script is None or hasattr(script, "complete") else ScriptedModel(script)
    Agent("a", model=model or "default", **options)
    task = client.start("a", goal, conversation=conversation)
    run_until_idle()
    return task


def run_through_crashes(limit=10):
    crashes = 0
    while True:
        try:
            run_until_idle()
            return crashes
        except Crash:
            crashes += 1
            assert crashes <= limit


def results(client, task):
    return [message for message in client.messages(task) if message.role == "tool"]


def texts(client, task):
    return [message.text for message in results(client, task)]


def payloads(task, kind):
    return [event.payload for event in log.read(task, types=[kind])]


def rows():
    """Groups stand for a project's business rows."""
    return sorted(Group.objects.values_list("name", flat=True))
