"""The Client's verbs that change nothing."""

import re
import time

from django.db.transaction import TransactionManagementError

from dispatch import clock
from dispatch.client.access import Access, find_task
from dispatch.errors import NotFound, NoWorker, WaitTimeout
from dispatch.models import Task, Wake, Worker
from ledger import content, db, log
from ledger.envelope import Envelope
from ledger.messages import Message
from ledger.state import State

# With no timeout, `wait` gives up after this long without any worker.
_WORKERLESS_SECONDS = 30
# `wait` sits through a model's retry that is due within this.
_RETRY_MICROS = 150 * 10**6
_BUSY = """
    SELECT 1 FROM noeta_task t JOIN noeta_stream s ON s.id = t.id WHERE t.root_id = ? AND (
        s.lease_id IS NOT NULL OR t.due <= ? OR (t.reason = 'retry' AND t.due <= ?)
        OR EXISTS (SELECT 1 FROM noeta_wake w WHERE w.task_id = t.id AND NOT w.held)
    ) LIMIT 1"""


class Reading(Access):
    def state(self, task_id: object, at: int | None = None) -> State:
        """The fold of a task's log, or of its first `at` events. Raises DamagedLog."""
        return log.load(self.task(task_id).id, at).state

    def events(self, task_id: object, after: int = 0, limit: int | None = None) -> list[Envelope]:
        until = log.LAST_SEQ if limit is None else max(after, 0) + limit
        return log.read(self.task(task_id).id, after, until)

    def messages(self, task_id: object) -> list[Message]:
        """The whole conversation, with what was compacted and without what was rewound."""
        return log.messages(self.task(task_id).id)

    def queued(self, task_id: object) -> list[Wake]:
        """Messages and signals that are not in the log yet. On an ended task they never will be."""
        task = self.task(task_id)
        wakes = list(task.wakes.filter(kind__in=("message", "signal")).order_by("id"))
        if wakes:
            recorded = log.load(task.id).state.runtime.recorded_wakes
            left = set(task.wakes.values_list("id", flat=True)) - set(recorded)
            wakes = [wake for wake in wakes if wake.id in left]
        return wakes

    def content(self, task_id: object, hash: str) -> bytes:
        """A blob, if this task links it."""
        task = self.task(task_id)
        found = content.find(task.id, [hash] if re.fullmatch(r"[0-9a-f]{64}", str(hash)) else [])
        if hash not in found:
            raise NotFound("There is no such content.")
        return found[hash]

    def wait(self, task_id: object, timeout: float | None = None) -> State:
        """Block until the task ends, or suspends with no input to deliver and no child at work."""
        if db.current().in_atomic_block:
            raise TransactionManagementError(
                "No worker can see this transaction, so `wait` would never return. "
                "Call it after the commit, or use run_until_idle() in a test."
            )
        task = self.task(task_id)
        began = staffed_at = time.monotonic()
        while _is_busy(task):
            now = time.monotonic()
            late = timeout is not None and now - began >= timeout
            if late or (timeout is None and now - staffed_at >= _WORKERLESS_SECONDS):
                if not Worker.objects.live().exists():
                    raise NoWorker("No worker is running. Start one with `manage.py noeta worker`.")
                if late:
                    raise WaitTimeout(f"The task is still at work after {timeout} seconds.")
                staffed_at = now
            time.sleep(min(0.002 + (now - began) / 10, 0.1))
        return log.load(task.id).state


def _is_busy(task: Task) -> bool:
    if task.parent_id and find_task(task.id).ended:
        return False
    now = clock.micros()
    return bool(db.query(db.current(), _BUSY, (task.root_id, now, now + _RETRY_MICROS)))
