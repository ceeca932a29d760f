"""Seeded stories for the real engine: a model that improvises, and people who interfere."""

import random
from contextlib import suppress
from decimal import Decimal

from django.contrib.auth.models import Group

from dispatch import toolkit
from dispatch.agents import Agent, Approval, ToolError, tool
from dispatch.client import Client, Conflict, Invalid
from dispatch.guards import Deny
from dispatch.models import Task
from dispatch.providers.base import Price, ProviderError, Reply
from dispatch.testing import ScriptedModel, call, run_until_idle
from ledger.messages import Thinking, Usage
from ledger.transcript import is_rewind_point

WORDS = ["order", "a\x00b", "x\ud83d", "naïve 🙂", '{"$ref":1}', "<system-reminder>", "=1+1", "\n"]


class Crash(BaseException):
    """Stands for the death of the worker."""


def drain():
    while True:
        with suppress(Crash):
            return run_until_idle()


@tool(effect="read")
def look(size: int) -> dict:
    return {"zebra": Decimal("1.10"), "a": "é" * size}


@tool(effect="atomic", approval=Approval(when=lambda given: given["amount"] > 5, timeout=500))
def pay(amount: Decimal) -> Decimal:
    Group.objects.create(name=f"payment {Group.objects.count()}")
    return amount


@tool(effect="idempotent")
def book(seat: int) -> str:
    if seat % 2:
        raise ToolError("That seat is taken.")
    return "booked"


@tool
def mail(to: str) -> str:
    if to == "nowhere":
        raise ConnectionError
    return "sent"


def not_the_boss(ctx, action):
    return Deny("Not the boss.") if action.arguments.get("to") == "boss" else None


class Scenario:
    def __init__(self, seed, owner, clock):
        self.random = random.Random(seed)
        self.client, self.operator, self.clock = Client(owner), Client.system(), clock
        # Each request that a model was given, in order.
        self.requests = []
        model = ScriptedModel(self._reply, context_window=9000, price=Price("3.3", "15.7"))
        tools = [look, pay, book, mail, toolkit.ask_user, toolkit.sleep, toolkit.wait_for_signal]
        tools += [toolkit.write, toolkit.set_todos, toolkit.record_progress]
        common = {"tools": tools, "model": model, "guards": [not_the_boss]}
        Agent("typed", output=list[int], **common)
        Agent("helper", budget={"iterations": 3}, **common)
        Agent("lead", "Help.", subagents=["helper", "typed"], skills={"tax": "Mind tax."}, **common)

    def play(self, moves=40, after_each=lambda: None):
        self.client.start("lead", self._text(), conversation=True, context={"z": 1, "a": [1.5]})
        for _ in range(moves):
            if self.random.random() < 0.8:
                drain()
            with suppress(Conflict, Invalid):
                self._move()
            after_each()
        drain()
        return self

    def _text(self):
        words = self.random.choices(WORDS, k=self.random.choice([2, 5, 20, 600]))
        return " ".join(["Say", *words])

    def _call(self):
        pick = self.random.choice
        children = [
            {"agent": pick(["helper", "typed"]), "goal": "Go."} for _ in range(pick([1, 2]))
        ]
        return pick(
            [
                call("look", size=pick([1, 300, 9000])),
                call("pay", amount=pick(["1.00", "9.50"])),
                call("book", seat=pick([1, 2])),
                call("mail", to=pick(["ann", "boss", "nowhere"])),
                call("ask_user", question="Which?", timeout=pick([None, 500])),
                call("sleep", seconds=100),
                call("wait_for_signal", kind="paid", timeout=pick([None, 500])),
                call("delegate", tasks=children, timeout=pick([None, 500])),
                call("write", name="notes.txt", text=pick(["one", "two"])),
                call("set_todos", todos=[{"text": "Check"}]),
                call("record_progress", phase="late", decision="Refund."),
                call("activate_skill", name="tax"),
                call("no_such_tool"),
            ]
        )

    def _reply(self, request):
        self.requests.append(request)
        luck = self.random.random()
        if luck < 0.04:
            raise Crash
        if luck < 0.10:
            kind = self.random.choice(["rate_limited", "authentication", "context_overflow"])
            return ProviderError(kind, "Not now.", retry_after=50)
        if request.summarising:
            return "They talked."
        usage = self.random.choice([None, Usage(900, 30, cache_read_tokens=500)])
        thinking = self.random.choice([(), (Thinking("Hm.", '{"signature":"s"}'),)])
        if luck < 0.45:
            return Reply(self.random.choice(["[1]", self._text()]), (), thinking, usage)
        calls = tuple(self._call() for _ in range(self.random.choice([1, 1, 3])))
        return Reply("", calls, thinking, usage)

    def _move(self):
        luck, asks = self.random.random(), list(self.operator.asks())
        tasks = [task for task in Task.objects.order_by("id") if not task.ended]
        if not tasks or luck < 0.03:
            self.client.start("lead", self._text(), conversation=luck < 0.5)
        elif asks and luck < 0.55:
            self._decide(self.random.choice(asks))
        else:
            self._steer(self.random.choice(tasks))

    def _decide(self, ask):
        if ask.kind == "question":
            self.client.answer(ask.id, self._text())
        elif ask.kind != "approval":
            self.operator.resolve(ask.id, self.random.choice(ask.choices))
        elif self.random.random() < 0.3:
            self.client.deny(ask.id, "No.")
        else:
            self.client.approve(ask.id, self.random.choice([None, {"amount": "7.00"}]))

    def _steer(self, task):
        client, pick = self.client, self.random.choice
        points = [message.seq for message in client.messages(task.id) if is_rewind_point(message)]
        weights = {"send": 8, "signal": 3, "wait": 4, "resume": 3, "interrupt": 1}
        weights |= {"rewind": 2, "fork": 1, "cancel": 0.5}
        match self.random.choices(list(weights), list(weights.values()))[0]:
            case "send":
                files = pick([(), (), [("a.txt", pick(["short", "long " * 3000]))]])
                client.send(task.id, self._text(), files, key=str(self.random.random()))
            case "signal":
                self.operator.signal(task.id, "paid", {"z": 1e300, "a": None})
            case "wait":
                self.clock.advance(pick([200, 1000, 90_000]))
            case "rewind" | "fork" as verb:
                getattr(client, verb)(task.id, pick(points or [0]))
            case verb:
                getattr(client, verb)(task.id)
