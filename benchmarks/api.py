"""The API at 100,000 tasks and on a task of 10,000 events, on a throwaway PostgreSQL.

python -m benchmarks.api [--tasks N] [--events N]

A time is the median of 25 whole requests in one process, with middleware and the token's check.
The data is that of `benchmarks.web`.
"""

import argparse
import statistics
import time

from benchmarks.web import PROSE, add_sizes, database, fill, make_user

ROUNDS = 25


def program(user):
    from django.test import Client
    from knox.models import AuthToken

    token = AuthToken.objects.create(user)[1]
    return Client(headers={"Authorization": f"Bearer {token}", "Host": "localhost"})


def measure(label, request, *arguments):
    """Returns the last answer."""
    times = []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        response = request(*arguments)
        times.append(time.perf_counter() - began)
        assert response.status_code < 300, (label, response.content)
    answer = response.json()
    rows = len(answer.get("results", [answer]))
    print(f"| {label} | {rows} | {statistics.median(times) * 1000:.1f} |", flush=True)
    return answer


def run(users, tasks, events):
    from dispatch.client import Client
    from dispatch.models import Ask, Task
    from dispatch.testing import call
    from tests.dispatch.web import scenes

    def check(label, caller, url, expected, key="id"):
        found = [row[key] for row in measure(label, caller.get, url)["results"]]
        assert found == [getattr(row, key) for row in expected[:100]], label

    client, long = Client(users[0]), fill(users, tasks, events)
    turns = [[PROSE, call("find_order", number=number)] for number in range(60)]
    short = scenes.run(client, [*turns, PROSE], PROSE, "short")
    owner, auditor = program(users[0]), program(make_user("auditor", "audit_task"))
    approver = program(make_user("approver", "change_group"))
    newest, deep = Task.objects.order_by("-id"), f"{tasks // 100:032x}"
    asks = Ask.objects.filter(outcome="").order_by("id")

    print("| Request | Rows | ms |\n|---|---|---|")
    check("tasks, as an owner", owner, "/api/tasks/", newest.filter(owner=users[0]))
    for label, query, wanted in [
        ("as an auditor", "", {}),
        ("99% of the way down", f"after={deep}", {"id__lt": deep}),
        ("by status", "status=suspended", {"status": "suspended"}),
        ("by an agent that has none", "agent=none", {"agent": "none"}),
    ]:
        check(f"tasks, {label}", auditor, f"/api/tasks/?{query}", newest.filter(**wanted))
    check("asks, as an approver", approver, "/api/asks/?decidable=true", asks)
    check("asks, as an owner", owner, "/api/asks/", asks.filter(task__owner=users[0]))
    for kind, read in (("events", client.events), ("messages", client.messages)):
        for label, task, after in [
            ("of 250 events", short, 0),
            (f"start of {events:,}", long, 0),
            (f"end of {events:,}", long, max(events - 300, 0)),
        ]:
            url = f"/api/tasks/{task}/{kind}/?after={after}"
            check(f"{kind}, {label}", owner, url, [r for r in read(task) if r.seq > after], "seq")
    for label, task in (("250", short), (f"{events:,}", long)):
        shown = measure(f"a task of {label} events", owner.get, f"/api/tasks/{task}/")
        assert shown["answer"] == PROSE
    job = {"agent": "short", "goal": PROSE}
    measure("start a task", owner.post, "/api/tasks/", job, "application/json")
    assert newest.filter(agent="short", status="pending").count() == ROUNDS


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add_sizes(parser)
    options = parser.parse_args()
    with database() as users:
        run(users, options.tasks, options.events)


if __name__ == "__main__":
    main()
