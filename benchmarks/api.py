"""The API at 100,000 tasks and on a task of 10,000 events, on a throwaway PostgreSQL.

python -m benchmarks.api

A time is the median of 25 whole requests in one process, with middleware and the token's check.
The data is that of `benchmarks.web`.
"""

import os
import statistics
import tempfile
import time

import django

from benchmarks.web import PROSE, TASKS, USERS, fill, make_user
from tests.support.postgres import Postgres

ROUNDS = 25


def program(user):
    from django.test import Client
    from knox.models import AuthToken

    token = AuthToken.objects.create(user)[1]
    return Client(headers={"Authorization": f"Bearer {token}", "Host": "localhost"})


def measure(label, request, *arguments):
    times = []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        response = request(*arguments)
        times.append(time.perf_counter() - began)
        assert response.status_code < 300, (label, response.content)
    rows = len(response.json().get("results", [None]))
    print(f"| {label} | {rows} | {statistics.median(times) * 1000:.1f} |", flush=True)


def run():
    from dispatch.client import Client
    from dispatch.testing import call
    from tests.dispatch.web import scenes

    users = [make_user(f"user{number}", "start_task") for number in range(USERS)]
    long = fill(users)
    turns = [[PROSE, call("find_order", number=number)] for number in range(60)]
    short = scenes.run(Client(users[0]), [*turns, PROSE], PROSE, "short")
    owner, auditor = program(users[0]), program(make_user("auditor", "audit_task"))
    approver = program(make_user("approver", "approve_refund"))

    print("| Request | Rows | ms |\n|---|---|---|")
    measure("tasks, as an owner", owner.get, "/api/tasks/")
    measure("tasks, as an auditor", auditor.get, "/api/tasks/")
    measure("tasks, 99,000 deep", auditor.get, f"/api/tasks/?after={TASKS // 100:032x}")
    measure("tasks, by status", auditor.get, "/api/tasks/?status=suspended")
    measure("tasks, by an agent that has none", auditor.get, "/api/tasks/?agent=none")
    measure("asks, as an approver", approver.get, "/api/asks/?decidable=true")
    measure("asks, as an owner", owner.get, "/api/asks/")
    for kind in ("events", "messages"):
        measure(f"{kind}, of 250 events", owner.get, f"/api/tasks/{short}/{kind}/")
        measure(f"{kind}, start of 10,000", owner.get, f"/api/tasks/{long}/{kind}/")
        measure(f"{kind}, end of 10,000", owner.get, f"/api/tasks/{long}/{kind}/?after=9700")
    measure("a task of 250 events", owner.get, f"/api/tasks/{short}/")
    measure("a task of 10,000 events", owner.get, f"/api/tasks/{long}/")
    job = {"agent": "short", "goal": PROSE}
    measure("start a task", owner.post, "/api/tasks/", job, "application/json")


def main():
    with Postgres() as server, tempfile.TemporaryDirectory() as home:
        os.environ.update(
            DJANGO_SETTINGS_MODULE="noeta_site.settings", DATABASE_URL=server.url, NOETA_HOME=home
        )
        django.setup()
        from django.core.management import call_command

        call_command("migrate", verbosity=0)
        run()


if __name__ == "__main__":
    main()
