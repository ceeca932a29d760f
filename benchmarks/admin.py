"""The time of each admin page over a million events, against a target of 200 ms.

python -m benchmarks.admin [--postgres] [--events N] [--long N] [--profile TEXT]

The real engine runs a few tasks. Their events are then recorded again, with new ids, times and
owners, until the log is full. A time is the median of five whole requests, middleware and
template included, after one to warm up. `benchmarks.records` measures `noeta verify`.
"""

import argparse
import cProfile
import os
import pstats
import random
import statistics
import tempfile
import time
from contextlib import ExitStack
from datetime import timedelta

import django

from tests.support.postgres import Postgres

DAYS = 90
USERS = 200
TARGET_MS = 200
# Stands for a list with no rows.
NOTHING = None
PROSE = "The parcel left the depot on time, and was signed for at the door. " * 4


def run_originals(customer, approver, length):
    """Returns the ids of the short tasks, and of two with about `length` events."""
    from dispatch.agents import Agent, Limits, tool
    from dispatch.client import Client
    from dispatch.providers.base import Price
    from dispatch.testing import ScriptedModel, call, run_until_idle

    @tool(effect="read")
    def look(number: int) -> str:
        return PROSE

    @tool(effect="atomic")
    def note(number: int) -> str:
        return PROSE

    @tool(effect="atomic", approval="noeta_dispatch.operate_task")
    def refund(number: int) -> str:
        return "Refunded."

    def start(agent, model, calls, price=Price(3, 15)):  # noqa: B008
        script = [*[call(name, number=n) for n, name in enumerate(calls)], PROSE]
        scripted = ScriptedModel(script, name=model, price=price)
        Agent(agent, PROSE, tools=[look, note, refund], model=scripted, limits=Limits(5, 3, 10**6))
        return Client.system().start(agent, f"A job for {agent}. {PROSE}", owner=customer)

    short = [
        start("support", "large", ["look", "refund"]),
        start("triage", "small", [], Price("0.25", "1.25")),
        start("research", "large", ["look"] * 8),
        start("drafts", "local", ["look", "look", "note"], None),
    ]
    long = [start(f"long-{name}", "large", [name] * (length // 4)) for name in ("look", "note")]
    run_until_idle()
    Client(approver).approve(Client(approver).asks().get().id)
    run_until_idle()
    return short, long


def fill(originals, users, total):
    from msgspec.structs import replace

    from dispatch import clock
    from dispatch.queue import index
    from ledger import db, log, sqlite
    from ledger.fields import new_id
    from ledger.fold.accounts import MICROS_PER_DAY
    from ledger.journal import Journal
    from ledger.models import Event

    logs, luck = [log.read(task) for task in originals], random.Random(1)
    written, now, span = Event.objects.count(), clock.micros(), DAYS * MICROS_PER_DAY
    plans = {events[0].task_id: _plan_of(events) for events in logs}
    while written < total:
        with db.atomic():
            for _ in range(200):
                events, user, task_id = luck.choice(logs), luck.choice(users), new_id()
                journal, at = Journal(task_id, task_id), now - span + span * written // total
                journal.blobs.update(plans[events[0].task_id])
                if luck.random() < 0.2:
                    journal.store(f"An upload for {task_id}".encode(), "text/plain")
                for event in events:
                    payload, actor = event.payload, event.actor
                    if event.seq == 1:
                        payload = replace(payload, owner=str(user.pk), owner_name=user.username)
                    if event.seq <= 2:
                        actor = f"user:{user.pk}"
                    envelope = (actor, event.origin, event.causation_id, event.tool)
                    journal.record(payload, at + event.seq * 400_000, *envelope)
                log.create(journal.batch(), [index.insert_task(journal), *index.usage(journal)])
                written += len(events)
        sqlite.checkpoint(db.current())


def _plan_of(events):
    from ledger import content, log

    task_id = events[0].task_id
    ref = log.load(task_id).state.context.plan_ref
    return {ref: content.get(task_id, ref)}


def prepare(total, length):
    from django.contrib.auth.models import User
    from django.core.management import call_command
    from django.db import connection

    call_command("migrate", verbosity=0)
    auditor = User.objects.create_superuser("auditor")
    users = User.objects.bulk_create(User(username=f"user{n}") for n in range(USERS))
    short, long = run_originals(users[0], auditor, length)
    fill(short, users, total)
    # What autovacuum does by itself on PostgreSQL. Nothing does it on SQLite.
    if connection.vendor == "postgresql":
        connection.cursor().execute("VACUUM ANALYZE")
    return auditor, short[0], long


def pages(refund, long):
    """Each page's name, its address, and words that it must show."""
    from dispatch import clock
    from ledger import log

    tasks, events = "/admin/noeta_dispatch/task/", "/admin/noeta_dispatch/eventlist/"
    usage, today = "/admin/noeta_dispatch/usagereport/", clock.now().date()
    old = today - timedelta(days=DAYS - 10)
    yield "tasks", tasks, "A job for"
    yield "tasks, search with no match", f"{tasks}?q=nowhere", NOTHING
    yield "tasks, owner and status", f"{tasks}?owner=user7&status=completed", "A job for"
    yield "tasks, an old day", f"{tasks}?since={old}&until={old}", "A job for"
    yield "events", events, "Completed: The parcel"
    yield "events, a rare type", f"{events}?type=TaskFailed", NOTHING
    yield "events, one person", f"{events}?actor=user7", "<b>user7</b>"
    yield "events, origin and tool", f"{events}?origin=tool&tool=refund", "tool: Refunded."
    yield "events, a tool with no match", f"{events}?tool=nothing", NOTHING
    yield "events, two rare values, no match", f"{events}?type=TaskFailed&actor=auditor", NOTHING
    yield "events, an old day", f"{events}?since={old}&until={old}", "Asked the model"
    yield "blobs", "/admin/noeta_ledger/blob/", "/blobs/"
    for name in ("dispatch/lease", "dispatch/wake", "dispatch/worker", "ledger/tombstone"):
        yield f"{name.partition('/')[2]}s", f"/admin/noeta_{name}/", NOTHING
    since = today - timedelta(DAYS)
    for by, row in {"day": today, "agent": "research", "model": "small", "user": "user0"}.items():
        yield f"usage by {by}, 30 days", f"{usage}?by={by}", f">{row}</th>"
        yield f"usage by {by}, all {DAYS} days", f"{usage}?by={by}&since={since}", f">{row}</th>"
    for name, task in (("refund", refund), ("long, reads", long[0]), ("long, writes", long[1])):
        last = log.read(task, types=["ContextPlanComposed"])[-1].seq
        yield f"{name}: audit", f"{tasks}{task}/change/", "Started by"
        yield f"{name}: last event", f"{tasks}{task}/events/{last}/", "GovernanceState"
        yield f"{name}: last request", f"{tasks}{task}/events/{last}/request/", "the exact request"
        yield f"{name}: verdict", f"{tasks}{task}/verdict/", "The record is intact"


def measure(auditor, refund, long, profiled=None):
    from django.db import connection
    from django.test import Client

    from dispatch.models import Task
    from ledger.models import Event

    client = Client(headers={"host": "localhost"})
    client.force_login(auditor, "django.contrib.auth.backends.ModelBackend")

    def timed(address):
        start = time.perf_counter()
        assert client.get(address).status_code == 200, address
        return (time.perf_counter() - start) * 1000

    print(f"{connection.vendor}: {Event.objects.count():,} events, {Task.objects.count():,} tasks")
    print(f"{'page':<38}{'median ms':>10}{'worst ms':>10}")
    for name, address, expected in pages(refund, long):
        page = client.get(address).text
        assert expected in page if expected else 'id="rows"' not in page, (name, expected)
        times = [timed(address) for _ in range(5)]
        median = statistics.median(times)
        print(f"{name:<38}{median:>10.0f}{max(times):>10.0f}{'  miss' * (median >= TARGET_MS)}")
        if profiled and profiled in name:
            with cProfile.Profile() as profile:
                timed(address)
            pstats.Stats(profile).sort_stats("tottime").print_stats(10)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--postgres", action="store_true", help="instead of SQLite")
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--long", type=int, default=10_000, help="events in each long task")
    parser.add_argument(
        "--profile", metavar="TEXT", help="profile the pages with this in their name"
    )
    options = parser.parse_args()
    with ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory(prefix="noeta-bench-"))
        database = f"sqlite:///{home}/admin.sqlite3"
        if options.postgres:
            database = stack.enter_context(Postgres(durable=False)).url
        os.environ.update(
            DJANGO_SETTINGS_MODULE="noeta_site.settings", NOETA_HOME=home, DATABASE_URL=database
        )
        django.setup()
        measure(*prepare(options.events, options.long), options.profile)


if __name__ == "__main__":
    main()
