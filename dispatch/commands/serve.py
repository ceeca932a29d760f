"""uvicorn in this process and the worker cluster in a child. Neither outlives the other."""

import multiprocessing
import os
import signal
import socket
import sys
import threading
from argparse import ArgumentParser
from collections.abc import Callable
from typing import Any

import uvicorn
from django.apps import apps
from django.conf import settings
from django.contrib.staticfiles.handlers import ASGIStaticFilesHandler
from django.core.asgi import get_asgi_application
from django.core.management.base import BaseCommand, CommandError
from django.utils.module_loading import import_string

from dispatch.commands import worker
from dispatch.commands.ready import require_migrations
from dispatch.web.routing import with_sockets
from dispatch.worker.cluster import close_connections, run_cluster


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--host", default="127.0.0.1", help="Default: this machine only.")
    parser.add_argument("--port", type=int, default=8000, help="Default: 8000. 0 picks a free one.")
    worker.add_arguments(parser)
    parser.add_argument("--parent", type=int, metavar="PID", help="Stop when this parent dies.")


def handle(
    command: BaseCommand,
    host: str,
    port: int,
    processes: int | None,
    parent: int | None,
    on_ready: Callable[[str], None] = lambda url: None,
    **options: Any,
) -> None:
    count = worker.process_count(processes)
    require_migrations()
    application = _application()
    with _listen(host, port) as listener:
        close_connections()
        cluster = multiprocessing.get_context("fork").Process(target=_work, args=(listener, count))
        cluster.start()
        try:
            server = _Server(application, cluster.is_alive, parent)
            for number in (signal.SIGINT, signal.SIGTERM):
                # uvicorn raises a signal again when it has stopped, and there is more to do then.
                signal.signal(number, server.handle_exit)
            url = _url_of(listener)
            command.stdout.write(f"Noeta is serving at {url}. Press Ctrl-C to stop.")
            on_ready(url)
            command.stdout.flush()
            server.run([listener])
        finally:
            cluster.terminate()
            cluster.join()
    if not server.should_exit:
        raise CommandError("The worker cluster has stopped, so the web server has too.")


class _Server(uvicorn.Server):
    def __init__(self, application: Any, is_staffed: Callable[[], bool], parent: int | None):
        # The project's LOGGING stands. An access log would hold sign-in links.
        options: dict[str, Any] = {"log_config": None, "access_log": False, "lifespan": "off"}
        super().__init__(uvicorn.Config(application, timeout_graceful_shutdown=3, **options))
        self._is_staffed = is_staffed
        self._parent = parent

    async def on_tick(self, counter: int) -> bool:
        if self._parent not in (None, os.getppid()):
            self.should_exit = True
        return await super().on_tick(counter) or not self._is_staffed()


def _application() -> Any:
    path = getattr(settings, "ASGI_APPLICATION", None)
    application = import_string(path) if path else with_sockets(get_asgi_application())
    if settings.DEBUG and apps.is_installed("django.contrib.staticfiles"):
        return ASGIStaticFilesHandler(application)
    return application


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    if not 0 <= port <= 65535:
        raise CommandError("--port must be from 0 to 65535.")
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        reason = str(error.strerror).partition(" (while")[0]
        raise CommandError(
            f"Cannot listen on port {port} of {host}: {reason}. "
            "Choose another with --port, or with PORT= for `make run`."
        ) from None


def _url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _work(listener: socket.socket, processes: int) -> None:
    listener.close()
    threading.Thread(target=_stop_with_parent, name="noeta-parent", daemon=True).start()
    sys.exit(not run_cluster(processes))


def _stop_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)
