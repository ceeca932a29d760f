import os
import signal
import subprocess
import sys
import uuid
from contextlib import suppress

import psycopg
import pytest
import requests

from tests.support.postgres import free_port
from tests.support.processes import wait_for


class Project:
    """A Django project whose commands run in processes of their own."""

    def __init__(self, folder, database_url):
        self.folder = folder
        self.manage = [sys.executable, "-m", "django"]
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("DJANGO", "PYTHON"))}
        self.environ = inherited | {"DATABASE_URL": database_url}
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._log = folder / "log"
        self._started = []

    def call(self, *command):
        """Its stdout, once it has succeeded."""
        done = self.attempt(*command)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def attempt(self, *command):
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        return subprocess.run(command, env=self.environ, cwd=self.folder, **options)

    def run(self, *arguments):
        return self.call(*self.manage, *arguments)

    def start(self, *arguments):
        with self._log.open("a") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            command = [*self.manage, *map(str, arguments)]
            self._started.append(
                subprocess.Popen(
                    command, env=self.environ, cwd=self.folder, start_new_session=True, **options
                )
            )

    @property
    def output(self):
        return self._log.read_text() if self._started else ""

    def wait_until_serving(self):
        def answers():
            assert all(each.poll() is None for each in self._started), self.output
            with suppress(requests.ConnectionError):
                return requests.get(self.url).status_code

        wait_for(answers, 90, "the web server")

    def sign_in(self, page, username):
        """A session that sends its CSRF token."""
        session = requests.Session()
        token = session.get(self.url + page).cookies["csrftoken"]
        form = {"username": username, "password": "pw", "csrfmiddlewaretoken": token}
        assert session.post(self.url + page, form, allow_redirects=False).status_code == 302
        session.headers["X-CSRFToken"] = session.cookies["csrftoken"]
        return session

    def close(self):
        for process in self._started:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        print(self.output)


@pytest.fixture
def empty_database(tmp_path):
    """The URL of a new database, of the kind that this run tests."""
    server = os.environ.get("NOETA_TEST_POSTGRES")
    if not server:
        yield f"sqlite:///{tmp_path}/host.db"
        return
    name = f"host_{uuid.uuid4().hex}"
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
        yield f"{server.rpartition('/')[0]}/{name}"
        connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def project(tmp_path, empty_database):
    project = Project(tmp_path, empty_database)
    yield project
    project.close()
