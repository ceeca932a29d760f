import subprocess
import sys

import pytest
from django.db import connection

from tests.support.processes import ROOT


@pytest.mark.cluster
@pytest.mark.timeout(300)
def test_a_short_chaos_run_breaks_no_promise():
    database = "postgres" if connection.vendor == "postgresql" else "sqlite"
    command = [sys.executable, "-m", "tests.chaos", "--database", database]
    done = subprocess.run(
        [*command, "--tasks", "50", "--faults", "10"], cwd=ROOT, capture_output=True, text=True
    )
    assert (done.returncode, "violations: 0" in done.stdout) == (0, True), done.stdout + done.stderr
