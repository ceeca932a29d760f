"""The Client's verbs that start tasks and send them input."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import Any, Literal

from django.db import models, transaction
from msgspec.structs import replace

from dispatch import attachments, clock
from dispatch.agents import Agent, registry
from dispatch.attachments import Upload
from dispatch.client import checking, keys
from dispatch.client.access import Access, name_of, with_descendants
from dispatch.engine import history
from dispatch.engine.core import Engine
from dispatch.engine.window import Window
from dispatch.errors import Conflict, Forbidden, Invalid
from dispatch.models import Ask, Task
from dispatch.queue import index, wakes
from dispatch.toolkit.waiting import MAX_SIGNAL_CHARS
from ledger import bus, content, db, log, observers, sql
from ledger.events import TaskCreated
from ledger.fields import new_id
from ledger.journal import Journal
from ledger.messages import Attachment, ContentRef
from ledger.values import ENDED, Subject
from ledger.wakes import Cancel, Interrupt, MessageSent, Resume, Rewind, SignalSent, WakeEvent

Resumption = Literal["resumed", "already_running", "suspended_without_wake_event"]
Blobs = dict[ContentRef, bytes]


class Steering(Access):
    def start(
        self,
        agent: Agent | str,
        goal: str,
        conversation: bool = False,
        subject: models.Model | None = None,
        context: Any = None,
        files: Iterable[Upload] = (),
        key: str | None = None,
        owner: Any = None,
    ) -> str:
        """Create a task and return its id. It runs once the caller's transaction commits."""
        found = self._startable(agent)
        if owner is not None and self.user is not None:
            raise Forbidden("Only Client.system() may name a task's owner.")
        owner = self.user if owner is None else owner
        header = TaskCreated(
            found.name,
            checking.text("goal", goal),
            bool(conversation) or None,
            None if owner is None else str(owner.pk),
            None if owner is None else name_of(owner),
            None if subject is None else subject_of(subject),
            checking.json_value("context", context),
        )
        attached, blobs = _attach(found.name, files)
        journal = self._new_journal(header)
        journal.blobs.update(blobs)
        Engine.append_user_message(journal, header.goal, "human", attached, self.sender.actor)
        with nullcontext() if key is None else db.atomic():
            given = (replace(header, owner_name=None), _identities(attached))
            if earlier := self._earlier_use("start", key, given, journal.task_id):
                return earlier
            return _create(journal)

    def fork(self, task_id: object, seq: int) -> str:
        """A new task with the conversation before the user message at `seq`. It awaits `send`."""
        task = self._steerable(task_id)
        self._startable(task.agent)
        source = log.load(task.id)
        _check_return_point(task, seq)
        journal = self._new_journal(
            replace(source.state.header, parent=None, depth=None, share=None)
        )
        events = log.read(task.id, until=source.head.seq)
        history.fork(journal, events, source.state, seq, self.sender.actor)
        refs = history.files_in(journal)
        blobs = content.get_all(task.id, {ref.hash for ref in refs})
        journal.blobs.update((ref, blobs[ref.hash]) for ref in refs)
        return _create(journal)

    def send(
        self, task_id: object, text: str, files: Iterable[Upload] = (), key: str | None = None
    ) -> None:
        """Add a user message. While the task is busy, it is queued for the next safe point."""
        task = self._steerable(task_id)
        attached, blobs = _attach(task.agent, files)
        text = checking.text("text", text, blank=bool(attached))
        given = (text, _identities(attached))
        self._wake(task, MessageSent(text, attached or None), key, given, blobs)

    def signal(
        self, task_id: object, kind: str, payload: Any = None, key: str | None = None
    ) -> None:
        """Deliver an outside event. One that comes before its wait is kept for it."""
        task = self._signallable(task_id)
        kind = checking.text("kind", kind, limit=MAX_SIGNAL_CHARS)
        signal = SignalSent(kind, checking.json_value("payload", payload))
        self._wake(task, signal, key, signal)

    def interrupt(self, task_id: object) -> None:
        """Stop the current work. `send` or `resume` carries on."""
        self._halt(self._steerable(task_id), Interrupt())

    def cancel(self, task_id: object) -> None:
        """End the task and all of its children."""
        self._halt(self._steerable(task_id), Cancel())

    def rewind(self, task_id: object, seq: int) -> None:
        """Go back to just before the user message at `seq`, and await `send`."""
        task = _open(self._steerable(task_id))
        _check_return_point(task, seq)
        self._halt(task, Rewind(seq))

    def resume(self, task_id: object) -> Resumption:
        """Carry on after a stop or an interrupt. A task that is only waiting is left to wait."""
        task = _open(self._steerable(task_id))
        queued = set(task.wakes.filter(held=False).values_list("kind", flat=True))
        # Read after the wakes, since a worker may be recording one of them.
        task.refresh_from_db()
        if task.reason in ("stopped", "retry") or task.problem or "interrupt" in queued:
            self._wake(task, Resume())
            return "resumed"
        if queued or task.status != "suspended":
            return "already_running"
        return "suspended_without_wake_event"

    def _new_journal(self, header: TaskCreated) -> Journal:
        task_id = new_id()
        journal = Journal(task_id, task_id)
        journal.record(header, clock.micros(), self.sender.actor, "system")
        return journal

    def _earlier_use(self, verb: str, key: str | None, given: object, task_id: str) -> str | None:
        return None if key is None else keys.claim(self.sender.actor, verb, key, given, task_id)

    def _wake(
        self,
        task: Task,
        event: WakeEvent,
        key: str | None = None,
        given: object = None,
        blobs: Blobs | None = None,
    ) -> None:
        with db.atomic() if key is not None or blobs else nullcontext():
            if self._earlier_use(type(event).__name__, key, (task.id, given), task.id):
                return
            writes = sql.blob_writes(task.id, blobs or {})
            writes.append(wakes.insert(_open(task).id, event, self.sender))
            sql.run_writes(db.current(), writes)
        announce_ready(task.id)

    def _halt(self, task: Task, event: Interrupt | Cancel | Rewind) -> None:
        """The tree's open asks close here and now, so that whoever decides one later is told."""
        with db.atomic():
            tree = with_descendants(_open(task))
            children = Task.objects.filter(pk__in=tree[1:]).exclude(status__in=ENDED)
            halts = {task.id: event} | dict.fromkeys(
                children.values_list("id", flat=True), Cancel()
            )
            Ask.objects.filter(task__in=tree, outcome="").update(outcome="withdrawn")
            writes = [wakes.insert(task_id, halt, self.sender) for task_id, halt in halts.items()]
            sql.run_writes(db.current(), writes)
        announce_ready(*list(halts)[:100])


def subject_of(instance: models.Model) -> Subject:
    if not isinstance(instance, models.Model) or instance.pk is None:
        raise Invalid("subject", "The subject must be a saved model instance.")
    model = instance._meta.concrete_model or instance
    return Subject(model._meta.label_lower, str(instance.pk))


def announce_ready(*task_ids: str) -> None:
    transaction.on_commit(lambda: bus.publish(bus.READY, " ".join(task_ids)), db.alias())


def _create(journal: Journal) -> str:
    log.create(journal.batch(), [index.insert_task(journal)])
    announce_ready()
    transaction.on_commit(lambda: observers.notify(journal.events), db.alias())
    return journal.task_id


def _open(task: Task) -> Task:
    if task.ended:
        raise Conflict(f"The task has ended: it is {task.status}.", "task_ended")
    return task


def _check_return_point(task: Task, seq: int) -> None:
    if not history.can_return_to(task.id, checking.seq(seq)):
        raise Invalid("seq", f"Event {seq} is not a user message in the current conversation.")


def _attach(agent: str, files: Iterable[Upload]) -> tuple[tuple[Attachment, ...], Blobs]:
    uploads = attachments.read_uploads(files)
    if not uploads:
        return (), {}
    return attachments.attach(uploads, Window.of(registry.get(agent)).turn_tokens)


def _identities(attached: Sequence[Attachment]) -> list[tuple[str, str]]:
    return [(file.name, file.ref.hash) for file in attached]
