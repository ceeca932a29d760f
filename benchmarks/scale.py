"""The Client and the cluster at sizes far from the usual.

python -m benchmarks.scale [--database sqlite|postgres] [--soak-minutes N] [PART ...]

Parts: chat, verbs, fan_out, crowd and, only when named, soak.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import django
from django.core.management import call_command
from django.db import connection, transaction

from tests.support.postgres import Postgres
from tests.support.processes import Cluster, wait_for

APP = "benchmarks.scale_app"
CROWD = 100_000


def show(label, figure):
    print(f"| {label} | {figure} |", flush=True)


def millis(action, *arguments, times=5):
    spans = []
    for _ in range(times):
        began = time.perf_counter()
        action(*arguments)
        spans.append(time.perf_counter() - began)
    return 1000 * statistics.median(spans)


@contextmanager
def cluster(processes=1):
    running = Cluster(APP, processes=processes)
    try:
        yield running.wait_until_ready()
    finally:
        running.kill()


def scalar(sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchone()[0]


def stored_bytes():
    if connection.vendor == "sqlite":
        return scalar("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
    return int(scalar("SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"))


def converse(client, task, turns):
    """The milliseconds from each `send` to the commit of its reply, by the events' times."""
    from benchmarks.scale_app.agents import prose
    from ledger import log

    delays, seq = [], client.wait(task).seq
    for _ in range(turns):
        sent = time.time()
        client.send(task, prose(1000))
        while not (ends := log.read(task, seq, types=["TaskSuspended"])):
            time.sleep(0.002)
        seq = ends[-1].seq
        delays.append(ends[-1].at / 1000 - sent * 1000)
    return delays


def chat(client, options):
    with cluster():
        before = stored_bytes()
        delays = converse(client, client.start("chat", "Hello", conversation=True), 1000)
    show("Chat of 1,000 turns: bytes per byte of text", f"{(stored_bytes() - before) / 1.2e6:.2f}")
    early, late = statistics.median(delays[50:150]), statistics.median(delays[-100:])
    show("Its turn 100 / turn 1,000, from `send` to reply", f"{early:.1f} / {late:.1f} ms")


def verbs(client, options):
    from dispatch.testing import run_until_idle

    for tool in ("fetch", "touch"):
        client.start("worker", f"{tool} 1000 0")
        kind = "an atomic" if tool == "touch" else "an external"
        show(
            f"1,000 turns with {kind} tool", f"{1e6 / millis(run_until_idle, times=1):.0f} turns/s"
        )
    tasks = [client.start("worker", f"fetch {n} 0", conversation=True) for n in (200, 2000)]
    run_until_idle()
    for task in tasks:
        client.send(task, "Once more")
    run_until_idle()
    ends = {task: client.messages(task)[-2].seq for task in tasks}
    for name, verb in {
        "state": client.state,
        "messages": client.messages,
        "events": client.events,
        "fork": lambda task: client.fork(task, ends[task]),
    }.items():
        small, large = (millis(verb, task) for task in tasks)
        show(f"`{name}` of 200 / 2,000 turns", f"{small:.0f} / {large:.0f} ms")
    small, large = (millis(client.start, "chat", "x" * size) for size in (100, 1_000_000))
    show("`start` with 100 / 1,000,000 characters", f"{small:.1f} / {large:.0f} ms")
    run_until_idle()
    script = Path(sys.executable).with_name("noeta")
    helped = millis(lambda: subprocess.run([script, "--help"], capture_output=True, check=True))
    show("`noeta --help`", f"{helped:.0f} ms")


def fan_out(client, options):
    from dispatch.models import Task

    with cluster():
        client.wait(client.start("lead", "2"))
        took = millis(lambda: client.wait(client.start("lead", "100")), times=3)
        show("100 parallel children, start to answer", f"{took:.0f} ms")
    with cluster(processes=4) as running:
        began, workers = time.monotonic(), running.workers()
        with transaction.atomic():
            for _ in range(2000):
                client.start("worker", "fetch 1 5")
        wait_for(lambda: time.sleep(0.1) or not Task.objects.filter(status="pending").exists(), 120)
        held = Task.objects.filter(status="running").count()
        unfinished = Task.objects.filter(status="running")
        wait_for(lambda: time.sleep(0.1) or not unfinished.exists(), 120)
        memory = max(worker.memory_info().rss for worker in workers) / 2**20
        figure = f"{time.monotonic() - began:.1f} s, {held} at once, {memory:.0f} MB each"
        show("2,000 tasks of two 5 s calls on four processes", figure)


def crowd(client, options):
    from dispatch.models import Task
    from dispatch.queue import claims, leases
    from ledger.fields import new_id

    def wake_and_idle(label):
        with cluster() as running:
            task = client.start("chat", "Hello", conversation=True)
            delay = statistics.median(converse(client, task, 200))
            (worker,) = running.workers()
            worker.cpu_percent()
            time.sleep(10)
            show(label, f"{delay:.1f} ms, {worker.cpu_percent():.1f}% of a core")

    wake_and_idle("A chat turn, and an idle worker, with few tasks")
    for _ in range(CROWD // 1000):
        with transaction.atomic():
            for _ in range(1000):
                client.start("sleeper", "Sleep")
    holder = new_id()
    show("A claim of 16 from 100,000 ready", f"{millis(claims.claim, holder, 16, times=21):.1f} ms")
    show("A look for suspects among them", f"{millis(claims.claim, holder, 1, 'suspects'):.1f} ms")
    leases.hand_back(holder)
    with cluster(processes=2):
        began, awake = time.monotonic(), Task.objects.filter(status__in=("pending", "running"))
        wait_for(lambda: time.sleep(1) or not awake.exists(), 1200)
        show(
            "Running all 100,000 until they sleep",
            f"{CROWD / (time.monotonic() - began):.0f} tasks/s",
        )
    wake_and_idle("The same, with 100,000 suspended")


def soak(client, options):
    """Jobs, children, atomic tools and conversations, as fast as they finish."""
    samples, done = [], 0
    with cluster() as running:
        (worker,) = running.workers()
        for _ in range(options.soak_minutes):
            until = time.monotonic() + 60
            while time.monotonic() < until:
                goals = [("lead", "5"), *[("worker", "fetch 5 0.02"), ("worker", "touch 2 0")] * 10]
                tasks = [client.start(*goal) for goal in goals]
                converse(client, client.start("chat", "Hello", conversation=True), 3)
                assert {client.wait(task).answer for task in tasks} == {"Done."}
                done += len(tasks) + 6
            samples.append((worker.memory_info().rss >> 20, len(worker.net_connections("tcp"))))
    show(f"Soak of {done} tasks: MB each minute", " ".join(str(mb) for mb, _ in samples))
    show("Its connections each minute", " ".join(str(count) for _, count in samples))


def main():
    parts = {part.__name__: part for part in (chat, verbs, fan_out, crowd, soak)}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts)[:-1])
    parser.add_argument("--database", choices=["sqlite", "postgres"], default="postgres")
    parser.add_argument("--soak-minutes", type=int, default=10)
    options = parser.parse_args()
    with ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory(prefix="noeta-bench-"))
        url = f"sqlite:///{home}/bench.db"
        if options.database == "postgres":
            url = stack.enter_context(Postgres()).url
        os.environ.update(
            DJANGO_SETTINGS_MODULE="noeta_site.settings",
            DATABASE_URL=url,
            NOETA_HOME=home,
            NOETA_APPS=APP,
        )
        django.setup()
        call_command("migrate", verbosity=0)
        from django.contrib.auth.models import User

        from dispatch.client import Client

        client = Client(User.objects.create_superuser("bench"))
        for name in options.parts:
            parts[name](client, options)


if __name__ == "__main__":
    main()
