"""All that we know about django-q2, which supplies the processes and restarts them.

Each q2 worker is given one job that lasts as long as it does, and that job claims leases straight
from our tables. No q2 message carries work, so none can be lost. The project's own q2 broker is
left as it is, and a tool's `async_task` still goes there.
"""

import gc
import multiprocessing
import os
import select
import signal
import threading
import time
import uuid
from contextlib import suppress
from typing import Any

import psutil
from django.db import connections
from django.utils import timezone
from django_q.brokers import Broker
from django_q.cluster import Cluster
from django_q.conf import Conf
from django_q.signals import post_spawn
from django_q.signing import SignedPackage

from dispatch import conf
from dispatch.worker import frozen
from dispatch.worker.process import Worker

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# Beyond the grace period, before processes that have not left are killed.
_EXIT_SECONDS = 5


class LeaseBroker(Broker):  # type: ignore[misc]
    """Every process of the cluster has a forked copy."""

    def __init__(self) -> None:
        super().__init__("noeta")
        self.cluster = Cluster(self)
        self.vacancies = multiprocessing.get_context("fork").Semaphore(0)
        # q2 never tells a running job to stop. Only the main process keeps the writing end, so
        # the end of this pipe tells everyone, even after kill -9.
        self.lifeline, self.main_end = os.pipe()
        self._sentinel_pid = 0

    def __getstate__(self) -> Any:
        return self.list_key

    def __setstate__(self, state: Any) -> None:
        self.list_key = state

    def is_stopping(self) -> bool:
        return bool(select.select([self.lifeline], [], [], 0)[0])

    def ping(self) -> bool:
        """Runs in the sentinel, before it forks the others."""
        os.close(self.main_end)
        self._sentinel_pid = os.getpid()
        for number in _STOP_SIGNALS:
            # The main process leads the stop. Tools' subprocesses would inherit SIG_IGN.
            signal.signal(number, lambda *_: None)
        return True

    def set_stat(self, key: str, value: str, timeout: int) -> None:
        """Runs in the sentinel, on each round of its guard."""
        if self.is_stopping():
            self.cluster.stop_event.set()

    def dequeue(self) -> list[tuple[str, str]]:
        """Runs in the pusher: one job for each worker that has been spawned."""
        self._exit_if_orphaned()
        if not self.vacancies.acquire(timeout=0.1):
            return []
        job_id = uuid.uuid4().hex
        job = {"id": job_id, "name": "noeta", "func": f"{__name__}.drain", "args": (), "kwargs": {}}
        options = {"started": timezone.now(), "timeout": -1, "save": False, "ack_failure": True}
        return [(job_id, SignedPackage.dumps(job | options))]

    def acknowledge(self, task_id: str) -> None:
        """Runs in the monitor."""
        self._exit_if_orphaned()

    def _exit_if_orphaned(self) -> None:
        if os.getppid() != self._sentinel_pid:
            os._exit(0)


_broker: LeaseBroker


def drain() -> None:
    """The job of each q2 worker."""
    if _broker.is_stopping():
        return
    worker = Worker()

    def stop_at_end_of_lifeline() -> None:
        os.read(_broker.lifeline, 1)
        worker.stop()

    signal.signal(signal.SIGTERM, lambda *_: worker.stop())
    threading.Thread(target=stop_at_end_of_lifeline, name="noeta-lifeline", daemon=True).start()
    worker.run()


def run_cluster(processes: int) -> bool:
    """Run until SIGINT or SIGTERM. False if the cluster broke down instead."""
    global _broker
    # q2 has read the project's settings already. These hold for this process tree alone.
    Conf.WORKERS, Conf.QUEUE_LIMIT, Conf.RECYCLE, Conf.GUARD_CYCLE = processes, 0, 1, 0.2
    Conf.SCHEDULER = Conf.DAEMONIZE_WORKERS = False
    Conf.TIMEOUT = Conf.MAX_RSS = None
    close_connections()
    _broker = broker = LeaseBroker()
    post_spawn.connect(lambda **_: broker.vacancies.release(), weak=False)
    told: list[int] = []
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda received, _: told.append(received))
    # What is loaded by now is shared with every worker, and never scanned again.
    gc.freeze()
    broker.cluster.start()
    sentinel = broker.cluster.sentinel
    family: list[psutil.Process] = []
    while not told and sentinel.is_alive():
        with suppress(psutil.Error):
            family = psutil.Process(sentinel.pid).children() or family
        frozen.kill_lock_holders()
        time.sleep(0.25)
    os.close(broker.main_end)
    _see_out(sentinel, family)
    return bool(told)


def close_connections() -> None:
    """A socket that crossed the fork would cross query results too."""
    for connection in connections.all(initialized_only=True):
        connection.close()
        if connection.settings_dict["OPTIONS"].get("pool"):
            connection.close_pool()  # type: ignore[attr-defined]


def _see_out(sentinel: multiprocessing.Process, family: list[psutil.Process]) -> None:
    give_up = time.monotonic() + conf.settings().shutdown_grace_seconds + _EXIT_SECONDS
    while time.monotonic() < give_up and (sentinel.is_alive() or any(map(_is_running, family))):
        time.sleep(0.05)
    sentinel.kill()
    for process in family:
        with suppress(psutil.Error):
            process.kill()


def _is_running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
