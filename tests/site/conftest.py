import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from noeta_site.signin import first_admin
from tests.support.processes import Program, wait_for

SCRIPT = Path(sys.executable).with_name("noeta")


class Served(Program):
    """`noeta serve` on the test database, once it answers and has a worker."""

    def __init__(self, **environ):
        super().__init__("noeta", "serve", "--port", 0, **environ)

    def printed(self, pattern):
        def find():
            assert self.process.poll() is None, self.output
            return re.search(pattern, self.output)

        return wait_for(find, 60, pattern)[1]

    def wait_until_ready(self):
        from dispatch.models import Worker

        self.url = self.printed(r"serving at (\S+)\. ")
        self.link = self.printed(r"(http\S+/login/\S+)\n")
        wait_for(Worker.objects.exists, what="a worker")
        return self


@pytest.fixture
def serve(transactional_db):
    started = []

    def start(**environ):
        started.append(Served(**environ))
        return started[-1].wait_until_ready()

    yield start
    for each in started:
        each.close()


@pytest.fixture
def admin(db):
    return first_admin()


@pytest.fixture
def script(tmp_path):
    """Runs the installed `noeta` script in an empty folder, with a home and database of its own."""
    ours = ("NOETA_HOME", "DATABASE_URL")
    environ = {name: value for name, value in os.environ.items() if name not in ours}

    def run(*arguments, **more):
        return subprocess.run(
            [SCRIPT, *arguments],
            env=environ | more,
            cwd=tmp_path,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )

    return run
