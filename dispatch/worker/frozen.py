"""SQLite cannot time a transaction out, so a frozen worker that blocks everyone is killed."""

import logging
import socket
from contextlib import suppress

import psutil
from django.db import Error

from dispatch.models import Worker
from ledger import db, sqlite

logger = logging.getLogger("noeta.worker")


def kill_lock_holders() -> None:
    path = sqlite.file_of(db.current())
    if path is None:
        return
    with suppress(Error):
        silent = Worker.objects.filter(host=socket.gethostname()).exclude(
            pk__in=Worker.objects.live()
        )
        frozen = [process for worker in silent if (process := _if_frozen(worker))]
        if frozen and sqlite.is_blocked(path):
            for process in frozen:
                logger.error("Killing worker %d, which is frozen while writes wait", process.pid)
                with suppress(psutil.Error):
                    process.kill()


def _if_frozen(worker: Worker) -> psutil.Process | None:
    with suppress(psutil.Error):
        process = psutil.Process(worker.pid)
        # A process that began after the worker did has only inherited its pid.
        is_same = process.create_time() <= worker.started_at.timestamp() + 1
        if is_same and process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP):
            return process
    return None
