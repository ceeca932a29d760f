"""Real `manage.py` processes on the test database."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from django.db import connection

ROOT = Path(__file__).parents[2]


def wait_for(condition, seconds=30, what=None):
    """Return the condition's first true value."""
    give_up = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up, f"Timed out waiting for {what or condition}"
        time.sleep(0.02)
    return value


def database_url():
    settings = connection.settings_dict
    if connection.vendor == "sqlite":
        return f"sqlite:///{settings['NAME']}"
    return (
        f"postgresql://{settings['USER']}@{settings['HOST']}:{settings['PORT']}/{settings['NAME']}"
    )


def site_environ(**more):
    """The environment in which the bundled site uses the test database."""
    return os.environ | {
        "DJANGO_SETTINGS_MODULE": "noeta_site.settings",
        "DATABASE_URL": database_url(),
        "PYTHONPATH": str(ROOT),
        **{name: str(value) for name, value in more.items()},
    }


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Program:
    """A `manage.py` command in a process group of its own."""

    def __init__(self, *arguments, **environ):
        self._log = tempfile.NamedTemporaryFile("w+", prefix="noeta-log-")  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, ROOT / "manage.py", *map(str, arguments)],
            env=site_environ(**environ),
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    @property
    def output(self):
        return Path(self._log.name).read_text()

    def family(self):
        main = psutil.Process(self.process.pid)
        return [main, *main.children(recursive=True)]

    def signal_group(self, number):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, number)

    def kill(self):
        self.signal_group(signal.SIGKILL)
        self.process.wait()

    def close(self):
        self.kill()
        print(self.output)
        self._log.close()


class Cluster(Program):
    """`noeta worker`. `apps` are the packages whose `agents` modules it loads."""

    def __init__(self, *apps, processes=1, lease=15, **environ):
        environ |= {"NOETA_APPS": ",".join(apps), "NOETA_LEASE_SECONDS": lease}
        super().__init__("noeta", "worker", "--processes", processes, **environ)
        self.processes = processes

    def workers(self):
        from dispatch.models import Worker

        assert self.process.poll() is None, self.output
        pids = set(Worker.objects.values_list("pid", flat=True))
        return [each for each in self.family() if each.pid in pids and not is_gone(each)]

    def wait_until_ready(self):
        wait_for(lambda: len(self.workers()) == self.processes, what="the cluster")
        return self
