"""Runs a stdio MCP server, and kills all of its processes when it or the worker ends.

    python -I -S mcp_guard.py WORKER_PID COMMAND [ARGUMENT...]

A closed pipe is not enough: a server that hangs never reads it, and a killed worker cleans up
nothing. The SDK starts this script as the leader of a new process group.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress


def main(worker: int, command: list[str]) -> None:
    signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        server = subprocess.Popen(command)
    except OSError as error:
        sys.exit(f"Cannot start the MCP server {command[0]}: {error.strerror}.")
    # The pipes are the server's alone, so that the worker sees it close them.
    os.close(0)
    os.close(1)
    while server.returncode is None and os.getppid() == worker:
        with suppress(subprocess.TimeoutExpired):
            server.wait(0.25)
    # A healthy server has seen its input close, and may be saving its state.
    with suppress(subprocess.TimeoutExpired):
        server.wait(1)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
