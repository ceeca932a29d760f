"""The people and systems that start errands and answer them, through any fault."""

import time
from collections import Counter

from django.db import Error, connection

from dispatch.client import Client, Conflict
from dispatch.models import Ask, Task


def persist(action, *arguments, **options):
    """As a careful caller would: repeat the call, with its key, until the database answers."""
    give_up = time.monotonic() + 90
    while True:
        try:
            return action(*arguments, **options)
        except Error:
            if time.monotonic() > give_up:
                raise
            connection.close()
            time.sleep(0.1)


class People:
    def __init__(self, owner, rng):
        self.client, self.system, self.rng = Client(owner), Client.system(), rng
        self.accepted = {}

    def start(self):
        name = f"errand-{len(self.accepted)}"
        task = persist(self.client.start, "errand", name, key=name)
        self.accepted[task] = Counter()
        if self.rng.random() < 0.5:
            self._signal(task)
        return task

    def answer_everything(self):
        """Return how many inputs were sent."""
        asks = persist(lambda: list(self.client.asks(decidable=True)))
        for ask in asks:
            if ask.kind == "question":
                persist(self.client.send, ask.task_id, "By the way", key=ask.id)
                self.accepted[ask.task_id]["message"] += 1
            self._decide(ask)
        waiting = persist(lambda: list(Task.objects.filter(status="suspended", reason="signal")))
        unsignalled = [task.id for task in waiting if not self.accepted[task.id]["signal"]]
        for task in unsignalled:
            self._signal(task)
        return len(asks) + len(unsignalled)

    def _signal(self, task):
        # Webhooks come twice.
        for _ in range(2):
            persist(self.system.signal, task, "go", 7, key=task)
        self.accepted[task]["signal"] += 1

    def _decide(self, ask):
        try:
            if ask.kind == "question":
                persist(self.client.answer, ask.id, "yes")
            else:
                persist(self.client.approve, ask.id)
        except Conflict:
            # The first try committed, and its answer was lost.
            assert persist(Ask.objects.get, pk=ask.id).outcome in ("answered", "approved")
        self.accepted[ask.task_id]["decision"] += 1
