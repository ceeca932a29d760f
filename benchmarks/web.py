"""The pages at 100,000 tasks, and the socket with 500 open, on a throwaway PostgreSQL.

python -m benchmarks.web [--only pages|sockets] [--tasks N] [--events N] [--sockets N]
                         [--profile TEXT]

A page's time is the median of 15 whole requests, middleware and template included. The real
engine runs the long task and a few short ones, whose index rows are then copied. A socket's
latency runs from the time that a real worker put in an event, just before committing it, to its
arrival at a client of a real uvicorn.
"""

import argparse
import asyncio
import cProfile
import json
import os
import pstats
import re
import statistics
import tempfile
import time
from contextlib import AsyncExitStack, closing, contextmanager, redirect_stdout
from datetime import datetime
from importlib import import_module

import django

from tests.support.postgres import Postgres

USERS, TURNS_PER_SECOND = 200, 25
APP = "tests.dispatch.web.app"
PROSE = "The parcel left the **depot** on time, and was signed for at the door. " * 4

_COPY_TASKS = """
    INSERT INTO noeta_task SELECT (json_populate_record(t, json_build_object(
        'id', new.id, 'root_id', new.id, 'goal', t.goal || ' ' || md5(n::text),
        'owner_id', (%s::int[])[1 + n %% %s], 'created_at', t.created_at - (%s - n) * 60e6::bigint
    ))).* FROM generate_series(1, %s) n,
    LATERAL (SELECT lpad(to_hex(n), 32, '0')::uuid AS id) new,
    noeta_task t WHERE t.id = CASE WHEN n %% 21 = 0 THEN %s ELSE %s END::uuid"""
_COPY_ASKS = """
    INSERT INTO noeta_ask SELECT (json_populate_record(a, json_build_object(
        'id', t.id, 'task_id', t.id,
        'outcome', CASE WHEN t.status = 'suspended' THEN '' ELSE 'approved' END
    ))).* FROM noeta_task t, noeta_ask a WHERE t.id <> a.task_id"""


def make_user(name, *codenames):
    from django.contrib.auth.models import Permission, User

    user = User.objects.create(username=name)
    user.user_permissions.set(Permission.objects.filter(codename__in=codenames))
    return user


def add_sizes(parser):
    parser.add_argument("--tasks", type=int, default=100_000)
    parser.add_argument("--events", type=int, default=10_000, help="in the long task")


@contextmanager
def database():
    """Sets Django up on a throwaway PostgreSQL, and gives the users who own its tasks."""
    with Postgres() as server, tempfile.TemporaryDirectory() as home:
        os.environ.update(
            DJANGO_SETTINGS_MODULE="noeta_site.settings", DATABASE_URL=server.url, NOETA_HOME=home
        )
        django.setup()
        from django.core.management import call_command

        call_command("migrate", verbosity=0)
        yield [make_user(f"user{number}", "start_task") for number in range(USERS)]


def fill(users, tasks, events):
    """Returns the id of the long task."""
    from django.db import connection

    from dispatch.agents import Limits
    from dispatch.client import Client
    from dispatch.testing import call
    from tests.dispatch.web import scenes

    client = Client(users[0])
    done = scenes.run(client, [PROSE], PROSE, "triage")
    asking = scenes.run(client, [call("refund", number=1, amount="1.00")], PROSE, "support")
    turns = [[PROSE, call("find_order", number=number)] for number in range(events // 4)]
    limits = Limits(iterations=10**6)
    long = scenes.run(client, [*turns, PROSE], PROSE, "long", True, limits=limits)
    assert client.state(long).seq > events
    with connection.cursor() as cursor:
        owners = [user.pk for user in users]
        cursor.execute(_COPY_TASKS, (owners, len(owners), tasks, tasks, asking, done))
        cursor.execute(_COPY_ASKS)
        cursor.execute("VACUUM ANALYZE")
    return long


def time_pages(users, tasks, events, profile):
    from django.db import connection
    from django.test import Client as Browser
    from django.test.utils import CaptureQueriesContext

    from dispatch.models import Ask, Task
    from dispatch.web.asks import PAGE_ASKS
    from dispatch.web.tasks import PAGE_TASKS
    from tests.dispatch.web.reading import attribute
    from tests.support.browser import session_of

    def browser(user):
        made = Browser(headers={"host": "localhost"})
        made.cookies["sessionid"] = session_of(user)
        return made

    def listing(**wanted):
        ids = Task.objects.filter(**wanted).order_by("-id").values_list("id", flat=True)
        return 50, r'id="n-task-([^"]+)', list(ids[:PAGE_TASKS])

    def asking(**wanted):
        ids = Ask.objects.filter(outcome="", **wanted).order_by("id").values_list("id", flat=True)
        return 50, r'id="n-ask-([^"]+)', list(ids[:PAGE_ASKS])

    task = f"/tasks/{fill(users, tasks, events)}/"
    owner, approver = browser(users[0]), browser(make_user("approver", "change_group"))
    auditor = browser(make_user("auditor", "audit_task"))
    settled = int(attribute(owner.get(task), "data-settled")) - 8
    turns, halfway, long = events // 4, f"{tasks // 2:032x}", f"{events:,} events"
    newest_call = (200, rf'n-gist">number: ({turns - 1})<', [str(turns - 1)])
    all_calls = (200, r"find_order <span[^>]*>× ([\d,]+)", [f"{turns:,}"])
    # Each with its target, a pattern, and what that must find on the page.
    pages = [
        ("list, an owner", owner, "/", listing(owner=users[0])),
        ("list, an auditor", auditor, "/", listing()),
        ("list, halfway down", auditor, f"/?cursor={halfway}", listing(id__lt=halfway)),
        ("list, by status", auditor, "/?status=attention", listing(reason="approval")),
        ("list, by owner", auditor, "/?owner=user7", listing(owner=users[7])),
        ("list, by a rare agent", auditor, "/?agent=long", listing(agent="long")),
        ("list, an owner's search with no match", owner, "/?q=zebra", listing(goal="zebra")),
        ("list, an auditor's search with no match", auditor, "/?q=zebra", listing(goal="zebra")),
        ("inbox, an approver", approver, "/inbox/", asking()),
        ("inbox, an owner with none", owner, "/inbox/", asking(authority="owner")),
        (f"{long}: page", owner, task, newest_call),
        (f"{long}: update", owner, f"{task}?stamp=old&after={settled}", newest_call),
        (f"{long}: timeline", owner, f"{task}timeline/", all_calls),
    ]
    print(f"{Task.objects.count():,} tasks, {Ask.objects.filter(outcome='').count():,} open asks")
    print(f"{'page':42}{'ms':>7}{'target':>8}{'ORM queries':>13}")
    for name, client, url, (target, pattern, expected) in pages:
        with CaptureQueriesContext(connection) as queries:
            page = client.get(url)
        assert (page.status_code, re.findall(pattern, page.text)) == (200, expected), name
        count, times = len(queries), []
        for _ in range(15):
            began = time.perf_counter()
            client.get(url)
            times.append(1000 * (time.perf_counter() - began))
        median = statistics.median(times)
        print(f"{name:42}{median:7.1f}{target:8}{count:13}{'  MISS' * (median > target)}")
        if profile and profile in name:
            with cProfile.Profile() as profiler:
                client.get(url)
            pstats.Stats(profiler).sort_stats("tottime").print_stats(12)


def time_sockets(users, count):
    from dispatch.client import Client
    from tests.support.browser import Site, session_of
    from tests.support.processes import Cluster

    import_module(f"{APP}.agents")
    system, sessions = Client.system(), [session_of(user) for user in users]
    tasks = {}
    # Closing them prints their logs.
    with redirect_stdout(None), closing(Site()) as site, closing(Cluster(APP)) as cluster:
        site.start(), cluster.wait_until_ready()
        for number in range(count):
            task = system.start("echo", "Hello", True, owner=users[number % USERS])
            tasks[task] = sessions[number % USERS]
        heads = {task: system.wait(task, 60).seq for task in tasks}
        delays = asyncio.run(_listen(site.url, tasks, heads, system))
    cuts = statistics.quantiles(delays, n=100)
    print(
        f"commit to socket, {count} open, {len(delays)} events: p50 {cuts[49]:.1f} ms, "
        f"p95 {cuts[94]:.1f} ms (target 25), p99 {cuts[98]:.1f} ms{'  MISS' * (cuts[94] > 25)}"
    )


async def _listen(url, tasks, heads, system):
    from websockets.asyncio.client import connect

    delays = []

    async def read_a_turn(socket, seq):
        async for text in socket:
            arrived, event = time.time(), json.loads(text)
            seq += 1
            assert event["seq"] == seq
            delays.append(1000 * (arrived - datetime.fromisoformat(event["time"]).timestamp()))
            if event["type"] == "TaskSuspended":
                return
        raise AssertionError("A socket closed before its turn had ended.")

    def talk():
        for task in tasks:
            system.send(task, "More")
            time.sleep(1 / TURNS_PER_SECOND)

    async with AsyncExitStack() as stack:
        sockets = {}
        for task, session in tasks.items():
            address = f"ws{url[4:]}/ws/tasks/{task}/?after={heads[task]}"
            cookie = {"Cookie": f"sessionid={session}"}
            opening = connect(address, origin=url, additional_headers=cookie, proxy=None)
            sockets[task] = await stack.enter_async_context(opening)
        turns = [read_a_turn(sockets[task], heads[task]) for task in tasks]
        patience = len(tasks) / TURNS_PER_SECOND + 60
        await asyncio.wait_for(asyncio.gather(asyncio.to_thread(talk), *turns), patience)
    return delays


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", choices=("pages", "sockets"))
    parser.add_argument("--profile", help="profile the pages whose names hold this text")
    parser.add_argument("--sockets", type=int, default=500)
    add_sizes(parser)
    options = parser.parse_args()
    with database() as users:
        if options.only != "sockets":
            time_pages(users, options.tasks, options.events, options.profile)
        if options.only != "pages":
            time_sockets(users, options.sockets)


if __name__ == "__main__":
    main()
