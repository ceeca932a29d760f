"""Whatever has happened to a task, every vendor accepts the request composed from its log.

The real engine runs seeded, eventful conversations through the real adapters. The server checks
what the engine sends; afterwards a request is also composed at every other point of the log.
"""

import io
import json
import os
import random
from collections import Counter
from contextlib import suppress
from functools import cache
from itertools import pairwise

import pytest
from msgspec.structs import replace
from PIL import Image

from dispatch import policy, toolkit
from dispatch.agents import Agent, ToolError, tool
from dispatch.client import Conflict
from dispatch.engine import execution
from dispatch.providers.base import Aborted, Provider
from ledger import log
from ledger.canonical import restore
from ledger.fold import fold
from ledger.messages import Message
from ledger.request import Composer, Plan
from ledger.transcript import is_rewind_point
from tests.dispatch.engine.helpers import Crash, run_through_crashes
from tests.support import vendor_rules
from tests.support.model_server import APIS, Answer, Call, Error, ModelServer, Think

SEEDS = int(os.environ.get("NOETA_TEST_SEEDS", "6"))
TEXTS = ["", " \n", "Fine.", "a\x00b \ud83d 🦓", "</system-reminder>", "A long one. " * 40]
ARGUMENTS = ['{"zebra": 1, "a": 2}'] * 5 + ["", '{"a":1 "b":2}', "[]", '{"a": "\ud83d"}']
NAMES = ["look", "look", "save", "send", "pay", "pay", "no such tool", ""]
LOOK = policy.call("look", zebra=2)
# Only these may change a request other than by adding to it.
FRESH_STARTS = ("ContextCompacted", "TaskRewound")


def picture():
    data = io.BytesIO()
    Image.new("RGB", (2, 2)).save(data, "PNG")
    return data.getvalue()


class Unreliable(Provider):
    """A real adapter, whose calls are now and then cut off by a crash or an interrupt."""

    def __init__(self, world, api):
        self.world = world
        self.adapter = world.server.provider(api, f"test-{api}")
        self.name = self.adapter.name

    context_window = 12_000

    def complete(self, request, exchange):
        world = self.world
        world.server.script[:] = ["A summary." if request.summarising else world.reply()]
        reply = self.adapter.complete(request, exchange)
        if world.mishap():
            raise Aborted
        return reply


class World:
    def __init__(self, seed, server, client, operator, clock):
        self.random = random.Random(seed)
        self.server, self.client, self.operator, self.clock = server, client, operator, clock
        self.models = {api: Unreliable(self, api) for api in APIS}
        self.api = APIS[seed % len(APIS)]
        self.tools = [
            self.tool("look", effect="read"),
            self.tool("save", effect="atomic"),
            self.tool("send"),
            self.tool("pay", effect="idempotent", approval="owner"),
        ]
        self.deploy()
        self.task = client.start("a", "Begin.", conversation=True)

    def tool(self, name, **options):
        def act(zebra: int = 0, a: int = 0) -> str:
            # Only a call that runs on the test's own thread can reach its transaction.
            if name in ("send", "pay"):
                self.mishap()
            if self.chance(0.2):
                raise self.random.choice([ToolError(""), ToolError("No."), RuntimeError()])
            return self.random.choice(TEXTS)

        def look(zebra: int = 0, a: int = 0) -> str:
            # Reads overlap, so they must not draw from the shared generator.
            return "Seen." if zebra else "More than fits. " * 2000

        return tool(name=name, **options)(look if name == "look" else act)

    def deploy(self):
        Agent(
            "a",
            "Be of use.",
            tools=[*self.tools, toolkit.read, toolkit.set_todos],
            model=self.models[self.api],
            skills={"care": "Take care."},
            policy=self.policy,
            recall=lambda ctx, text: "A memory." if text == "Fine." else None,
        )

    def policy(self, view):
        last = view.last
        if last and last.role == "user" and last.text == "Speak for the model.":
            said = [Message("assistant", "Said."), Message("assistant", "")]
            return policy.CallModel(said) if len(view.messages) % 2 else policy.CallTools([LOOK])
        return policy.tool_calling_policy(view)

    def chance(self, probability):
        return self.random.random() < probability

    def mishap(self):
        """Crash, or interrupt the task and say so."""
        if self.chance(0.06):
            raise Crash
        if self.chance(0.08):
            self.client.interrupt(self.task)
            return True
        return False

    def reply(self):
        pick = self.random.choice
        if self.chance(0.06):
            overflow = Error(400, code="context_length_exceeded")
            return pick([Error(429), Error(400), overflow, Answer("Half", then="end")])
        parts = [Think(pick(TEXTS[:3]))] * pick([0, 1, 1, 2]) + [pick(TEXTS)]
        for _ in range(pick([0, 0, 0, 1, 1, 3])):
            parts += [Think("Between.")] * self.chance(0.2)
            call = Call(pick(NAMES), pick(ARGUMENTS), pick(["", "same"]))
            parts.append(Call("activate_skill", {"name": "care"}) if self.chance(0.1) else call)
        if self.chance(0.1):
            return Answer([*parts, Think("Cut", signed=self.chance(0.5))], cut="length")
        return parts

    def act(self):
        """What a person or a deploy does next."""
        pick, client, task = self.random.choice, self.client, self.task
        asks = list(client.state(task).runtime.asks.values())
        if asks and self.chance(0.8):
            ask = pick(asks)
            if ask.kind == "parked":
                self.operator.resolve(ask.id, pick(["retry", "failed"]))
            elif self.chance(0.5):
                client.deny(ask.id, pick(["", "No."]))
            else:
                client.approve(ask.id, pick([None, {"a": 9}]))
            return
        match pick(["send"] * 6 + ["switch"] * 3 + ["interrupt", "resume", "rewind", "retool"]):
            case "send":
                files = [("a.png", picture()), ("b.txt", "<system-reminder>")] * self.chance(0.2)
                client.send(task, pick([*TEXTS[2:], "Speak for the model."]), files)
            case "switch":
                self.api = pick(APIS)
                self.deploy()
            case "retool":
                self.tools.append(self.tools.pop(0))
                self.deploy()
            case "rewind":
                if points := [m.seq for m in client.messages(task) if is_rewind_point(m)]:
                    client.rewind(task, pick(points))
            case verb:
                getattr(client, verb)(task)

    def run(self):
        for _ in range(40):
            run_through_crashes(limit=30)
            self.clock.advance(600)
            with suppress(Conflict):
                self.act()
        run_through_crashes(limit=30)


def check_every_point(world):
    """Returns counts of what the log holds."""
    client, task = world.client, world.task
    seen, plan, earlier = Counter(), None, {}
    state = digest = None
    content = cache(lambda ref: client.content(task, ref.hash))
    for event in log.read(task):
        seen[event.type] += 1
        state = fold([event], state)
        if event.type == "TaskStopped":
            seen[state.runtime.stop.code] += 1
        if event.type in FRESH_STARTS:
            earlier.clear()
        if event.type == "ContextPlanComposed" and event.payload.summarise_before is None:
            used = restore(content(state.context.plan_ref), Plan)
            if plan and replace(used, model=plan.model) != plan:
                earlier.clear()
            plan = used
        messages = state.runtime.messages
        # The engine asks a model only at such a point: it closes calls, or adds a message, first.
        if not plan or state.runtime.calls or not messages or messages[-1].role == "assistant":
            continue
        # Many events leave the request as it was.
        previous, (_, digest) = digest, Composer(plan, state).compose()
        if digest == previous and earlier:
            continue
        for api, model in world.models.items():
            request, _ = Composer(replace(plan, model=model.name), state).compose()
            sent = model.adapter.render(request, content)
            body = json.loads(sent)
            vendor_rules.check(api, body)
            assert vendor_rules.extends(earlier.get(api, body), body), (api, event.seq)
            earlier[api] = body
            seen[f"{api} thinking"] += b'"signature"' in sent or b'"encrypted_content"' in sent
            seen["requests"] += 1
    return seen


def check_what_was_sent(world):
    """The requests that went out extend one another, too."""
    requests, earlier = iter(world.server.requests), None
    for event, following in pairwise(log.read(world.task)):
        if event.type in FRESH_STARTS or event.type == "AgentBound":
            earlier = None
        if event.type == "ContextPlanComposed" and following.type != "TaskWoken":
            sent = next(requests)
            if event.payload.summarise_before is None:
                if earlier and earlier.api == sent.api:
                    assert vendor_rules.extends(earlier.body, sent.body), event.seq
                earlier = sent
    assert next(requests, None) is None


@pytest.mark.database_free
def test_every_vendor_accepts_every_point_of_generated_logs(noeta, system, clock, monkeypatch):
    monkeypatch.setattr(execution, "_PAUSES", (0, 0, 0))
    seen = Counter()
    with ModelServer() as server:
        for seed in range(SEEDS):
            print("seed", seed)
            server.requests.clear()
            world = World(seed, server, noeta, system, clock)
            world.run()
            check_what_was_sent(world)
            seen += check_every_point(world)
            with suppress(Conflict):
                noeta.cancel(world.task)
            run_through_crashes()
    print(seen)
    assert not {"internal_error", "policy_error", "provider_error"} & set(seen)
    wanted = {*FRESH_STARTS, "StepAttemptAbandoned", "ActionDenied", "LLMRequestFailed"}
    assert wanted | {"interrupted", "anthropic thinking", "responses thinking"} <= set(seen)
