"""One worker process: it claims tasks, and runs each on a thread."""

import logging
import threading
import time
from contextlib import suppress
from functools import partial

from django.db import Error

from dispatch import conf
from dispatch.queue import wakes
from dispatch.queue.claims import claim
from dispatch.queue.hold import Hold, Resources
from dispatch.queue.pools import Loan, Pool, lent
from dispatch.worker.owners import Owners
from dispatch.worker.pulse import Pulse
from dispatch.worker.runner import Runner
from dispatch.worker.threads import Threads
from ledger import bus
from ledger.fields import new_id

# Behind the hints, and for timers.
POLL_SECONDS = 0.25
_CLAIM_SIZE = 16
# A task is busy while it commits, and for this long after a commit or its claim.
_BUSY_SECONDS = 0.02
_LOG_CONNECTIONS = 3
# Hints and draft text are gathered for this long after each flush.
_FLUSH_SECONDS = 0.008

logger = logging.getLogger("noeta.worker")


class Worker:
    """With `root`, it runs only that task and its children."""

    def __init__(self, root: str | None = None) -> None:
        self.id = new_id()
        self._root = root
        self._settings = conf.settings()
        self._resources = Resources(Pool(_LOG_CONNECTIONS), Pool(self._settings.tool_connections))
        # The claim loop has its own connection, so that it never queues behind appends.
        self._control = Pool(1)
        self._control.patience = 0
        self._listener = bus.Listener(bus.READY)
        self._runner = Runner()
        self._threads = Threads()
        self._holds: set[Hold] = set()
        self._suspect: Hold | None = None
        self._suspects_wanted = True
        self._finished = False

    def run(self) -> None:
        """Work until `stop`, then let running steps finish and hand their leases back."""
        pulse = Pulse(self.id, lambda: [hold.lease.task_id for hold in self._holds.copy()])
        courier = threading.Thread(target=self._publish_hints, name="noeta-hints", daemon=True)
        pulse.start()
        courier.start()
        try:
            self._claim_until_stopped()
            grace = self._settings.shutdown_grace_seconds
            if self._holds:
                logger.warning(
                    "Stopping: %d tasks have %g s to finish a step", len(self._holds), grace
                )
            give_up = time.monotonic() + grace
            while self._holds and time.monotonic() < give_up:
                time.sleep(0.02)
        finally:
            pulse.finish()
            self._finished = True
            self._resources.outbox.filled.set()
            courier.join(1)
            for resource in (
                self._listener,
                self._control,
                self._resources.log,
                self._resources.tools,
            ):
                resource.close()

    def stop(self) -> None:
        """Safe from a signal handler and from any thread."""
        self._resources.stopping = True
        self._listener.interrupt()

    def _claim_until_stopped(self) -> None:
        poll_at, more, saturated = 0.0, False, False
        while not self._resources.stopping:
            pause = _BUSY_SECONDS / 4 if saturated else poll_at - time.monotonic()
            hints = self._listener.receive(0 if more else max(pause, 0))
            self._poke({task_id for _, text in hints for task_id in text.split()})
            is_due = time.monotonic() >= poll_at
            saturated, more = not is_due and self._is_saturated(), False
            if saturated:
                continue
            try:
                more = self._control.run(self._claim)
                if is_due:
                    poll_at = time.monotonic() + POLL_SECONDS
                    self._control.run(self._poll)
            except Error as error:
                logger.debug("Cannot claim: %s", error)
                poll_at, more = time.monotonic() + POLL_SECONDS, False

    def _is_saturated(self) -> bool:
        """Whether enough tasks are taking turns on the processor that more would only queue.

        Those are better left to other processes. Each poll still claims some, so none starve.
        """
        recently = time.monotonic() - _BUSY_SECONDS
        return sum(hold.active_at > recently for hold in self._holds.copy()) > _CLAIM_SIZE

    def _claim(self) -> bool:
        """True if there may be more to claim."""
        room = min(self._settings.tasks_per_process - len(self._holds), _CLAIM_SIZE)
        if room <= 0 or self._resources.stopping:
            return False
        claimed = claim(self.id, room, root=self._root)
        owners = Owners()
        for lease in claimed:
            self._start(Hold(lease, self._resources), owners)
        if self._suspects_wanted and self._suspect is None:
            self._suspects_wanted = False
            for lease in claim(self.id, 1, "suspects", self._root):
                self._suspect = hold = Hold(lease, self._resources)
                hold.on_progress = partial(self._clear_suspect, hold)
                self._start(hold, Owners())
        return len(claimed) == room

    def _poll(self) -> None:
        self._suspects_wanted = True
        if self._holds:
            fresh = wakes.fresh_under(self.id)
            for hold in self._holds.copy():
                if fresh.get(hold.lease.task_id, 0) > hold.fresh_wakes:
                    hold.poke()

    def _poke(self, task_ids: set[str]) -> None:
        if task_ids:
            for hold in self._holds.copy():
                if hold.lease.task_id in task_ids:
                    hold.poke()

    def _start(self, hold: Hold, owners: Owners) -> None:
        self._holds.add(hold)
        self._threads.run(partial(self._serve, hold, owners))

    def _serve(self, hold: Hold, owners: Owners) -> None:
        hold.loan = Loan(self._resources.tools)
        try:
            with lent(hold.loan):
                self._runner.serve(hold, owners)
        except BaseException:
            # Its heartbeats end here, so it is reclaimed like the task of a dead worker.
            logger.exception("A task's thread failed", extra={"task_id": hold.lease.task_id})
        finally:
            was_full = len(self._holds) >= self._settings.tasks_per_process
            self._holds.discard(hold)
            self._clear_suspect(hold)
            if was_full or hold.may_have_wakes:
                self._listener.interrupt()

    def _clear_suspect(self, hold: Hold) -> None:
        if self._suspect is hold:
            self._suspect, self._suspects_wanted = None, True
            self._listener.interrupt()

    def _publish_hints(self) -> None:
        outbox = self._resources.outbox
        while not self._finished:
            outbox.filled.wait()
            with suppress(Error):
                self._resources.log.run(outbox.flush)
            time.sleep(_FLUSH_SECONDS)
