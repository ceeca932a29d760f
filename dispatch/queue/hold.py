"""A lease in use: everything that the Engine may do to the database goes through here."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field

from django.db import IntegrityError

from dispatch import clock, conf, signals
from dispatch.queue import alibi, asks, index, leases, wakes
from dispatch.queue.group import GroupCommit
from dispatch.queue.leases import Lease
from dispatch.queue.outbox import Outbox
from dispatch.queue.pools import Loan, OneConnection, Pool
from dispatch.queue.wakes import Backlog, Delivery, Sender
from ledger import bus, content, db, log, observers, snapshot, sqlite
from ledger.errors import LeaseLost
from ledger.journal import Batch, Journal
from ledger.messages import ContentRef
from ledger.sql import Append, Write
from ledger.wakes import AskDecided, WakeEvent

# How stale the task list's figures may be while a task runs.
_INDEX_MICROS = 1_000_000
# A deadline that could not be settled is tried again after this, not in a spin.
_RETRY_MICROS = 50_000
_JUST_NOW_SECONDS = 0.001
_NO_ALIBI = nullcontext()


@dataclass
class Resources:
    """What the leases of one process share."""

    log: Pool
    tools: Pool
    outbox: Outbox = field(default_factory=Outbox)
    stopping: bool = False
    # Seconds between looks for wakes during a model call, where nobody pokes the holds.
    poll: float | None = None

    def __post_init__(self) -> None:
        self.group = GroupCommit(self.log)


class Hold:
    def __init__(self, lease: Lease, resources: Resources) -> None:
        self.lease = lease
        self.resources = resources
        self.journal = Journal(lease.task_id, lease.task_id)
        # The connection that user code on this task's thread borrows.
        self.loan: Loan | None = None
        self.released = False
        # Rings when there may be a new wake.
        self.bell = threading.Event()
        # Called when a suspect has got past the point where workers died.
        self.on_progress: Callable[[], None] = lambda: None
        self._backlog = Backlog(lease.deliveries)
        self.fresh_wakes = sum(not delivery.held for delivery in lease.deliveries)
        self._stale = False
        self._consumed: set[int] = set()
        self._indexed = (lease.status, lease.crashes)
        self._probe = wakes.count_fresh(lease.task_id)
        # The time of its claim or last commit, both of which look for wakes. Infinite in a commit.
        self.active_at = time.monotonic()
        self._index_after = clock.micros() + _INDEX_MICROS
        self._sent: list[tuple[str, Write]] = []
        self._children: list[Journal] = []

    def load(self, known: Journal | None = None) -> None:
        """Fold the log, on top of a journal from an earlier lease if there is one."""
        stream = self.lease.stream
        if known is None or known.head.seq > stream.head.seq:
            known = self.resources.log.run(log.load, self.lease.task_id, None, stream)
        elif known.head != stream.head:
            self.resources.log.run(log.catch_up, known, stream.head)
        self._adopt(known)

    def reload(self) -> None:
        """Forget what has not committed."""

        def load() -> Journal:
            # Renewing waits for the stream's lock, and so for a COMMIT that is still in flight.
            if not leases.renew(self.lease):
                raise LeaseLost(self.lease.task_id)
            return log.load(self.lease.task_id)

        self._sent, self._children, self._stale = [], [], True
        self._adopt(self.resources.log.run(load))

    def _adopt(self, journal: Journal) -> None:
        self.journal = journal
        # A wake that is delivered again, after a crash, is not recorded again.
        self._consumed = set(journal.state.runtime.recorded_wakes)
        self._backlog = Backlog(d for d in self._backlog if d.id not in self._consumed)

    @property
    def may_have_wakes(self) -> bool:
        return self._stale

    def poke(self) -> None:
        self._stale = True
        self.bell.set()

    def look_again(self) -> None:
        """Check for wakes before the task ends, unless a commit has only just done so."""
        if self.resources.poll or time.monotonic() - self.active_at > _JUST_NOW_SECONDS:
            self._stale = True

    def deliveries(self) -> list[Delivery]:
        """The wakes that the log does not hold yet and that are next in line, oldest first."""
        if self._stale:
            self._stale = False
            found = self.resources.log.run(wakes.load, self.lease.task_id)
            self.fresh_wakes = sum(not delivery.held for delivery in found)
            self._backlog = Backlog(d for d in found if d.id not in self._consumed)
        return self._backlog.front

    def consume(self, delivery: Delivery) -> None:
        self._consumed.add(delivery.id)
        self._backlog.remove(delivery)

    def send(self, task_id: str, event: WakeEvent) -> None:
        """Wake another task, with the next commit."""
        sender = Sender(f"task:{self.lease.task_id}")
        self._sent.append((task_id, wakes.insert(task_id, event, sender)))

    def spawn(self, child: Journal) -> None:
        """Create another task, with the next commit."""
        self._children.append(child)

    def expire(self, ask_id: str) -> bool:
        """Enter an ask's deadline in the race for its one decision."""

        def compete() -> bool:
            with sqlite.writers_turn(db.current()), db.bounded_atomic(_lease_seconds()):
                decision = AskDecided(ask_id, "expired")
                return asks.decide(self.lease.task_id, decision, Sender("clock"), wait=False)

        self.commit()
        self._stale = True
        return self.resources.log.run(compete)

    def content(self, ref: ContentRef) -> bytes:
        return self.resources.log.run(content.get, self.lease.task_id, ref)

    def commit(self) -> None:
        if self.journal.events:
            if snapshot.is_due(self.journal.state):
                self.journal.snapshot(clock.micros())
            self._commit(release=False)

    def release(self) -> None:
        """Commit, delete the wakes that the log now holds, and give up the lease, all at once."""
        self._commit(release=True)

    def atomic(self, work: Callable[[Pool], None], seconds: float, release: bool = False) -> None:
        """Commit `work`'s queries with the events that it records, or neither.

        `work` borrows the transaction's connection from the pool that it is given. After an
        exception, `reload` tells what has committed.
        """
        self.commit()
        self.give_back()
        tools = self.resources.tools
        queueing = ExitStack()
        queueing.enter_context(self._queueing())
        with queueing, tools.using(tools.take_working()) as connection:
            pool = OneConnection(connection)
            try:
                with sqlite.writers_turn(connection), db.bounded_atomic(seconds + 1) as outermost:
                    queueing.close()
                    leases.label_transaction(self.lease)
                    work(pool)
                    if outermost:
                        db.limit_idle(connection, _lease_seconds())
                    # On SQLite, the heartbeat may have been waiting behind this transaction.
                    leases.renew(self.lease)
                    append = self._prepare(release)
                    row = self._write(append)
            finally:
                pool.close()
        self._committed(append.batch, row, release)

    def give_back(self) -> None:
        if self.loan is not None:
            self.loan.give_back()

    def _commit(self, release: bool) -> None:
        self.give_back()
        append, self.active_at = self._prepare(release), math.inf
        with self._queueing():
            row = None if self._children else self.resources.group.append(append)
            row = row or self.resources.log.run(self._write_alone, append, release)
        self._committed(append.batch, row, release)

    def _queueing(self) -> AbstractContextManager[None]:
        """Only a task that has already lost a worker here goes to the expense of an alibi."""
        return alibi.while_queueing(self.lease.task_id) if self._indexed[1] else _NO_ALIBI

    def _write_alone(self, append: Append, release: bool) -> db.Row | None:
        """Safe to call after a COMMIT whose answer was lost. It then returns None."""
        for is_last in (False, True):
            try:
                with sqlite.writers_turn(db.current()), db.bounded_atomic(_lease_seconds()):
                    return self._write(append)
            except LeaseLost:
                landed = log.has_committed(append.batch)
                if landed and release:
                    break
                if is_last or not leases.renew(self.lease):
                    raise
                if landed:
                    break
            except IntegrityError:
                # A purge took a blob between our finding it there and linking it.
                if is_last:
                    raise
        return None

    def _write(self, append: Append) -> db.Row:
        row = log.write(append)
        for child in self._children:
            log.create(child.batch(), [index.insert_task(child)])
        return row

    def _prepare(self, release: bool) -> Append:
        batch = self.journal.batch()
        writes = self._writes(batch, release)
        return log.prepare(batch, self.lease.lease_id, writes, self._probe, release)

    def _writes(self, batch: Batch, release: bool) -> list[Write]:
        journal, now = self.journal, clock.micros()
        writes = [write for _, write in self._sent]
        if "AskOpened" in journal.state.event_types:
            writes += index.ask_changes(batch.events)
        if release:
            kept = [delivery.id for delivery in self._backlog if not delivery.held]
            writes += wakes.settle(batch.task_id, self._consumed, kept)
        crashes, with_usage = journal.state.runtime.crashes, release or now > self._index_after
        if with_usage or (journal.state.status, crashes) != self._indexed:
            due = index.due_at(journal.state) if release else None
            if due is not None and journal.state.status == "suspended" and not batch.events:
                due = max(due, now + _RETRY_MICROS)
            writes.append(index.update_task(journal, due, crashes))
        if with_usage:
            self._index_after = now + _INDEX_MICROS
            writes += index.usage(journal, since=self.lease.indexed_at)
        return writes

    def _committed(self, batch: Batch, row: db.Row | None, release: bool) -> None:
        outbox, state = self.resources.outbox, self.journal.state
        self.journal.mark_committed()
        self.released = release
        if state.runtime.crashes < self._indexed[1]:
            self.on_progress()
        self._indexed = (state.status, state.runtime.crashes)
        self.active_at = time.monotonic()
        if row != (self.fresh_wakes,):
            self._stale = True
        if batch.events:
            outbox.add(bus.COMMITTED, batch.task_id)
        for task_id, _ in self._sent:
            outbox.add(bus.READY, task_id)
        events = batch.events
        for child in self._children:
            outbox.add(bus.READY, child.task_id)
            events = events + child.events
        self._sent, self._children = [], []
        observers.notify(events)
        signals.announce(batch.events, state)
        self.give_back()


def _lease_seconds() -> float:
    return conf.settings().lease_seconds
