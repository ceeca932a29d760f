import os
import shutil
import signal
import socket
import subprocess
import sys

import psutil
import pytest
from django.core.management import CommandError, call_command
from django.db.migrations.recorder import MigrationRecorder

from tests.support.processes import ROOT, is_gone, wait_for

pytestmark = pytest.mark.cluster

ENDINGS = {
    "ctrl-c": (lambda site: site.signal_group(signal.SIGINT), 0),
    "sigterm": (lambda site: site.process.terminate(), 0),
    "kill-9": (lambda site: site.process.kill(), -signal.SIGKILL),
    "cluster-killed": (lambda site: site.family()[1].kill(), 1),
}


@pytest.mark.database_free
@pytest.mark.parametrize("ending", ENDINGS)
def test_no_process_is_left_behind(serve, ending):
    site = serve()
    family, (end, code) = site.family(), ENDINGS[ending]
    assert len(family) > 3
    end(site)
    assert site.process.wait(30) == code
    wait_for(lambda: all(map(is_gone, family)), what="every process to end")
    assert "Traceback" not in site.output
    assert ("cluster has stopped" in site.output) == (code == 1)


@pytest.mark.database_free
@pytest.mark.skipif(not shutil.which("make"), reason="make is not installed.")
def test_nothing_outlives_a_killed_make_run(tmp_path):
    # The environment that runs these tests stands in for the one that make would install.
    command = ["make", "-o", "install", "run", "PORT=0", f"VENV={sys.prefix}"]
    environ = os.environ | {"NOETA_HOME": str(tmp_path), "DATABASE_URL": ""}
    with psutil.Popen(command, cwd=ROOT, env=environ, stdout=subprocess.PIPE, text=True) as make:
        try:
            assert any("/login/" in line for line in make.stdout)
            wait_for(lambda: len(make.children(recursive=True)) > 4, what="the cluster")
            family = make.children(recursive=True)
        finally:
            make.kill()
        wait_for(lambda: all(map(is_gone, family)), what="every process to end")


def test_a_taken_port_is_named(db):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(CommandError, match=f"port {port} of 127.0.0.1: Address already in use"):
            call_command("noeta", "serve", "--port", port)


@pytest.mark.parametrize("option", [("--port", "70000"), ("--processes", "0")])
def test_bad_options_are_refused(db, option):
    with pytest.raises(CommandError, match=f"{option[0]} must be"):
        call_command("noeta", "serve", *option)


@pytest.mark.parametrize("arguments", [["serve"], ["run", "assistant", "Hello"]])
def test_a_database_that_is_behind_is_named(db, arguments):
    MigrationRecorder.Migration.objects.filter(app="shop").delete()
    with pytest.raises(CommandError, match=r"manage\.py migrate"):
        call_command("noeta", *arguments)
