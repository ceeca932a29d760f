"""Running today's agent code against a recorded task."""

import copy
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import IO, Any
from unittest.mock import patch

from django.db import transaction
from msgspec.structs import replace

from dispatch import agents, signals
from dispatch.engine import step
from dispatch.providers import registry
from dispatch.providers.base import Provider, ProviderError
from dispatch.queue import claims, index, leases
from dispatch.queue.hold import Resources
from dispatch.queue.pools import OneConnection
from dispatch.testing.recording import Recording
from dispatch.testing.scripted import ScriptedModel
from dispatch.testing.standins import Over, RecordedModel, ReplayEngine, ReplayHold, Replies
from dispatch.testing.time import clock
from ledger import db, log, observers
from ledger.audit.exportfile import read_export
from ledger.events import TaskCreated, TaskSnapshot
from ledger.fields import new_id
from ledger.journal import Journal
from ledger.messages import ContentRef
from ledger.state import State


class ReplayDiffers(AssertionError):
    pass


def replay(
    export: str | os.PathLike[str] | IO[bytes], *, task_id: str | None = None, owner: Any = None
) -> State:
    """Raise ReplayDiffers at the first request that differs. Otherwise return the final state.

    Instructions, policy, guards, approval rules and tools' schemas are today's. Replies, tool
    results, memories and inputs come from the file. No tool, hook or observer runs, and the
    database is rolled back. `task_id` picks a child; `owner` is `ctx.user` for guards.
    """
    tree = read_export(export)
    if task_id is not None and task_id not in tree.tasks:
        raise LookupError(f"The export has no task {task_id}. It has {', '.join(tree.tasks)}.")
    recording = Recording(tree.tasks[task_id] if task_id else tree.root)
    replies = Replies(recording)
    with db.atomic(), closing(OneConnection(db.current())) as pool:
        hold = ReplayHold(_leased_copy(recording, owner), Resources(pool, pool), recording)
        hold.load()
        with _cut_off(hold, replies):
            difference = _run(ReplayEngine(hold, owner), replies)
        transaction.set_rollback(True, db.alias())
    if difference:
        raise ReplayDiffers(difference)
    return hold.journal.state


def _leased_copy(recording: Recording, owner: Any) -> leases.Lease:
    task_id = new_id()
    journal = Journal(task_id, task_id)
    for event in recording.opening:
        payload = event.payload
        if isinstance(payload, TaskCreated):
            payload = replace(payload, owner=None if owner is None else str(owner.pk))
        if not isinstance(payload, TaskSnapshot):
            journal.record(payload, event.at, event.actor, "system")
    for digest, data in recording.task.blobs.items():
        journal.blobs[ContentRef(digest, len(data), "")] = data
    log.create(journal.batch(), [index.insert_task(journal)])
    # A fork starts suspended, and only a task that is due can be leased.
    db.query(db.current(), "UPDATE noeta_task SET due = 0 WHERE id = ?", (task_id,))
    (lease,) = claims.claim(new_id(), 1, root=task_id)
    return lease


@contextmanager
def _cut_off(hold: ReplayHold, replies: Replies) -> Iterator[None]:
    """Shut every way by which the Engine could reach the world."""
    name = hold.journal.state.header.agent
    if name not in agents.registry:
        raise LookupError(f"The recording is of the agent {name}, which is not defined.")
    agent = copy.copy(agents.registry[name])
    memories = hold.recording.memories
    vars(agent).update(
        on_finish=None, recall=agent.recall and (lambda *_: memories.get(hold.trace.progress))
    )
    with ExitStack() as stack:
        stack.enter_context(clock())
        stack.enter_context(patch.dict(agents.registry, {name: agent}))
        swap = [lambda model: RecordedModel(replies, _real(model))]
        stack.enter_context(patch.object(registry, "interceptors", swap))
        stack.enter_context(patch.object(observers, "notify", lambda *_: None))
        stack.enter_context(patch.object(signals, "announce", lambda *_: None))
        yield


def _real(model: Any) -> Provider:
    with patch.object(registry, "interceptors", []):
        try:
            return registry.resolve(model)
        except ProviderError:
            return ScriptedModel([])


def _run(engine: ReplayEngine, replies: Replies) -> str:
    hold, left = engine.hold, None
    try:
        while not engine.state.ended and left != len(hold.recording.inputs):
            hold.is_idle, hold.released = hold.released, False
            left = len(hold.recording.inputs) if hold.is_idle else None
            step.run(engine)
    except Over as over:
        return over.difference
    if unmade := next(replies.left, None):
        return (
            f"Request {replies.count + 1}, at seq {unmade.seq}, is never made: "
            f"today's task {_standing(engine.state)}."
        )
    recorded, today = hold.recording.task.state, engine.state
    if hold.recording.is_at_rest and _standing(recorded) != _standing(today):
        return f"The recorded task {_standing(recorded)}. Today's {_standing(today)}."
    return ""


def _standing(state: State) -> str:
    if stop := state.failure or state.runtime.stop:
        return f"{'fails' if state.failure else 'stops'} with {stop.code} ({stop.detail})"
    for ask in state.runtime.asks.values():
        return f"waits for a person ({ask.kind}: {ask.prompt})"
    if state.status == "completed" or state.runtime.awaiting_message:
        return f"answers {state.answer!r}"
    return f"is {state.status}"
