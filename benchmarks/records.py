"""Verify, export, import, rebuild and purge on a log of a million events.

python -m benchmarks.records [--postgres] [--events N]

Each command runs as a user would run it, so its time includes starting Django.
"""

import argparse
import hashlib
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from decimal import Decimal
from pathlib import Path

from tests.support.postgres import Postgres

ROOT = Path(__file__).parents[1]
# Tool turns in a task, and the share of all events that such tasks hold.
SHAPES = {1: 0.25, 24: 0.5, 1000: 0.25}
TEXT = "The order was shipped on Tuesday and should arrive within three working days. " * 4


def job(turns):
    """A finished job's journal, event for event as the engine writes one."""
    from dispatch import clock
    from ledger import events, snapshot
    from ledger.fields import new_id
    from ledger.journal import JSON, Journal
    from ledger.messages import Message, ToolCall, Usage

    task_id, now = new_id(), clock.micros()
    journal = Journal(task_id, task_id)
    digest = hashlib.sha256(task_id.encode()).hexdigest()

    def ask_model(reply, plan=None):
        seq = journal.record(events.ContextPlanComposed(digest, plan), now)
        finished = events.LLMRequestFinished(reply, "model", Usage(900, 40), Decimal("0.0031"))
        return journal.record(finished, now, "llm", "llm", seq)

    journal.record(events.TaskCreated("support", "Where is my order?"), now, "system", "system")
    journal.record(events.MessagesAppended((Message("user", "Where is my order?", "human"),)), now)
    journal.record(events.AgentBound(digest), now)
    plan = journal.store(b'{"format":1,"instructions":"","model":"model","tools":[]}', JSON)
    for turn in range(turns):
        call = ToolCall(f"c{turn:08x}", "find_order", f'{{"number":{turn}}}')
        seq = ask_model(Message("assistant", "", calls=(call,)), None if turn else plan)
        started = events.ToolCallStarted(call.id, "read", call.arguments)
        seq = journal.record(started, now, cause=seq, tool=call.name)
        result = events.MessagesAppended((Message("tool", TEXT, call_id=call.id),))
        journal.record(result, now, "tool", "tool", seq, call.name)
        if snapshot.is_due(journal.state):
            journal.snapshot(now)
    ask_model(Message("assistant", TEXT))
    journal.record(events.TaskCompleted(TEXT), now)
    return journal


def fill(total):
    """Runs in a process of its own. Prints the tasks, the events and the longest task."""
    import django

    django.setup()
    from django.core.management import call_command

    from dispatch.queue import index
    from ledger import db, log

    call_command("migrate", verbosity=0)
    tasks = events = 0
    for turns, share in SHAPES.items():
        goal = events + total * share
        while events < goal:
            with db.atomic():
                commit_at = min(events + 20_000, goal)
                while events < commit_at:
                    journal = job(turns)
                    log.create(journal.batch(), [index.insert_task(journal), *index.usage(journal)])
                    tasks, events = tasks + 1, events + journal.head.seq
    db.query(db.current(), "ANALYZE")
    print(tasks, events, journal.task_id, journal.head.seq)


def measure(url, total, folder):
    environ = os.environ | {
        "DJANGO_SETTINGS_MODULE": "noeta_site.settings",
        "DATABASE_URL": url,
        "NOETA_HOME": str(folder),
    }
    filling = [sys.executable, "-c", f"from benchmarks.records import fill; fill({total})"]
    filled = subprocess.check_output(filling, env=environ, cwd=ROOT, text=True)
    tasks, events, longest, length = filled.split()
    print(f"{url.partition(':')[0]}: {int(events):,} events in {int(tasks):,} tasks")
    print(f"{'command':28}{'events':>11}{'seconds':>9}{'events/s':>10}{'CPU s':>7}{'peak MB':>9}")

    def run(label, count, *arguments):
        command = [sys.executable, ROOT / "manage.py", "noeta", "-v0", *arguments]
        began = time.perf_counter()
        process = subprocess.Popen(command, env=environ, stdout=subprocess.DEVNULL)
        _, status, used = os.wait4(process.pid, 0)
        seconds, cpu = time.perf_counter() - began, used.ru_utime + used.ru_stime
        assert status == 0, f"{label} failed"
        megabytes = used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        print(
            f"{label:28}{int(count):11,}{seconds:9.1f}{int(count) / seconds:10,.0f}"
            f"{cpu:7.1f}{megabytes:9.0f}",
            flush=True,
        )

    run("verify, one task", length, "verify", longest)
    run("verify --write-heads", events, "verify", "--write-heads", folder / "heads")
    run("export, one task", length, "export", longest, "-o", folder / "tree")
    run("rebuild", events, "rebuild")
    run("purge, every task", events, "purge", "--older-than", "0", "--confirm")
    run("import, one task", length, "import", folder / "tree")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--postgres", action="store_true", help="instead of SQLite")
    parser.add_argument("--events", type=int, default=1_000_000)
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="noeta-bench-")))
        url = stack.enter_context(Postgres()).url if options.postgres else f"sqlite:///{folder}/db"
        measure(url, options.events, folder)


if __name__ == "__main__":
    main()
