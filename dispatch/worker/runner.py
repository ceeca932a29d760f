"""From a lease to its release. The cluster, `noeta run` and tests all come through here."""

import logging
import threading
from typing import NamedTuple

from dispatch import clock
from dispatch.engine import step
from dispatch.engine.core import Engine
from dispatch.engine.inputs import NewerVersion
from dispatch.queue import leases
from dispatch.queue.hold import Hold
from dispatch.worker.owners import Owners
from ledger import bus
from ledger.errors import DamagedLog, LeaseLost
from ledger.journal import Journal
from ledger.request import Composer

# How long a task that this worker cannot act on is left for others.
_ASIDE_MICROS = 30_000_000
_NEWER = "A newer version has written to this task. It is waiting for a worker of that version."
_KEPT_TASKS = 1000
_KEPT_TOKENS = 8_000_000

logger = logging.getLogger("noeta.worker")


class _Kept(NamedTuple):
    journal: Journal
    composer: Composer | None

    @property
    def tokens(self) -> int:
        return self.composer.tokens if self.composer else _KEPT_TOKENS // 100


class Runner:
    """It keeps the folded state of recently suspended tasks, so that a wake folds only the news."""

    def __init__(self) -> None:
        self._kept: dict[str, _Kept] = {}
        self._tokens = 0
        self._lock = threading.Lock()

    def serve(self, hold: Hold, owners: Owners) -> None:
        lease, pool = hold.lease, hold.resources.log
        place = {"task_id": lease.task_id, "seq": lease.stream.head.seq}
        try:
            if lease.has_work:
                self._run(hold, owners)
            else:
                pool.run(leases.set_aside, lease, lease.due)
            return
        except LeaseLost:
            logger.warning("The lease was reclaimed; leaving the task", extra=place)
            pool.run(leases.pardon, lease)
            return
        except NewerVersion:
            problem = _NEWER
        except DamagedLog as damage:
            problem = f"The log is damaged. {damage}"
        except Exception as error:
            logger.exception("The engine failed", extra=place)
            problem = f"The engine failed with {type(error).__name__}. See the worker's log."
        logger.error("Set aside: %s", problem, extra=place)
        pool.run(leases.set_aside, lease, clock.micros() + _ASIDE_MICROS, problem)
        hold.resources.outbox.add(bus.COMMITTED, lease.task_id)

    def _run(self, hold: Hold, owners: Owners) -> None:
        task_id = hold.lease.task_id
        journal, composer = self._take(task_id) or (None, None)
        hold.load(journal)
        state = hold.journal.state
        if state.unknown_types:
            raise NewerVersion
        owner = state.header.owner and owners.get(state.header.owner, hold.resources.log)
        engine = Engine(hold, owner, composer)
        step.run(engine)
        if not engine.state.ended:
            self._keep(task_id, _Kept(hold.journal, engine.composer))

    def _take(self, task_id: str) -> _Kept | None:
        with self._lock:
            kept = self._kept.pop(task_id, None)
            self._tokens -= kept.tokens if kept else 0
            return kept

    def _keep(self, task_id: str, kept: _Kept) -> None:
        self._take(task_id)
        with self._lock:
            self._kept[task_id] = kept
            self._tokens += kept.tokens
            while len(self._kept) > _KEPT_TASKS or self._tokens > _KEPT_TOKENS:
                self._tokens -= self._kept.pop(next(iter(self._kept))).tokens
