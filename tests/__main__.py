"""`make test`: pytest on each database that this machine has. It names what it left out."""

import argparse
import os
import subprocess
import sys
from contextlib import nullcontext

from tests.support.chromium import find_chromium
from tests.support.postgres import Postgres, find_binaries

NO_TESTS = 5


def pytest(markers, arguments, server=None):
    environ = os.environ | {"NOETA_TEST_POSTGRES": server.url if server else ""}
    workers = str(min(os.cpu_count() or 1, 4))
    command = [sys.executable, "-m", "pytest", "-q", "-n", workers, "--dist", "worksteal"]
    return subprocess.call([*command, "-m", " and ".join(markers), *arguments], env=environ)


def main():
    parser = argparse.ArgumentParser("python -m tests", epilog="Other arguments go to pytest.")
    parser.add_argument("--database", choices=["sqlite", "postgresql"], help="Default: both.")
    parser.add_argument("--strict", action="store_true", help="Fail rather than leave tests out.")
    options, arguments = parser.parse_known_args()

    lacking = {
        "PostgreSQL: its initdb was not found": not find_binaries(),
        "the browser tests: Chromium was not found": not find_chromium(),
        "recorded model traffic: NOETA_TEST_DATA is not set": not os.environ.get("NOETA_TEST_DATA"),
    }
    left_out = "\n".join(f"Left out {what}." for what, lacks in lacking.items() if lacks)
    if options.strict and left_out:
        sys.exit(left_out)

    passes = {"sqlite": [] if find_chromium() else ["not browser"]}
    if find_binaries():
        passes["postgresql"] = ["not browser", "not database_free"]
    results = []
    for database, markers in passes.items():
        if options.database in (None, database):
            print(f"Testing on {database}", flush=True)
            with Postgres(durable=False) if database == "postgresql" else nullcontext() as server:
                results.append(pytest(markers, arguments, server))
    print(left_out or "Nothing was left out.")
    sys.exit(0 not in results or any(result not in (0, NO_TESTS) for result in results))


main()
