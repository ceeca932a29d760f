"""A throwaway PostgreSQL server on loopback.

python -m tests.support.postgres COMMAND...    runs it with NOETA_TEST_POSTGRES set
"""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path


def find_binaries():
    on_path = shutil.which("initdb")
    debian = sorted(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda p: float(p.parts[-3])
    )
    found = Path(on_path).resolve() if on_path else next(reversed(debian), None)
    return found and found.parent


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Postgres:
    def __init__(self, durable=True):
        self.binaries = find_binaries()
        self.port = free_port()
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"
        self._options = "" if durable else "-c fsync=off"

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="noeta-pg-"))
        # The server refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(self.folder, self._user)
        self._run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "-N")
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k {self.folder} -N 200 {self._options}"
        self._run("pg_ctl", "start", "-w", "-l", self.folder / "log", "-o", options)

    def stop(self):
        self._run("pg_ctl", "stop", "-w", "-m", "immediate")

    def _run(self, program, *arguments):
        command = [self.binaries / program, "-D", self.folder / "data", *arguments]
        subprocess.run(
            command, user=self._user, cwd=self.folder, check=True, stdout=subprocess.DEVNULL
        )


if __name__ == "__main__":
    with Postgres(durable=False) as server:
        sys.exit(
            subprocess.call(sys.argv[1:], env=os.environ | {"NOETA_TEST_POSTGRES": server.url})
        )
