import random

import msgspec
import pytest
from django.db import connection

from dispatch.testing import run_until_idle
from ledger import sql
from ledger.models import Event
from ledger.transcript import is_rewind_point


def walk(api, url):
    found = []
    while url:
        page = api.get(url).json()
        assert page["results"] or not found, "a next link led to an empty page"
        found, url = found + page["results"], page["next"]
    return found


def ids(api, url):
    return [item["id"] for item in walk(api, url)]


def test_tasks_page_newest_first_and_keep_their_filter(api, noeta):
    started = [noeta.start(agent, "Go") for agent in ["echo", "payer"] * 4][::-1]
    run_until_idle()
    assert ids(api, "/api/tasks/?limit=3") == started
    assert ids(api, "/api/tasks/?limit=2&agent=payer") == started[::2]
    assert ids(api, "/api/tasks/?limit=1&status=completed") == started[1::2]
    assert ids(api, "/api/tasks/?agent=%00") == []


def test_a_new_task_does_not_shift_the_next_page(api, noeta):
    oldest, _ = noeta.start("echo", "1"), noeta.start("echo", "2")
    following = api.get("/api/tasks/?limit=1").json()["next"]
    noeta.start("echo", "3")
    assert ids(api, following) == [oldest]


def test_asks_page_oldest_first(api, noeta):
    tasks = [noeta.start(agent, "Go") for agent in ("payer", "crasher", "asker")]
    run_until_idle()
    asks = [noeta.asks(task).get().id for task in tasks]
    assert ids(api, "/api/asks/?limit=2") == asks
    assert ids(api, "/api/asks/?limit=1&decidable=true") == asks[::2]
    assert ids(api, f"/api/asks/?task={tasks[1]}") == [asks[1]]


@pytest.mark.parametrize("url", ["/api/tasks/", "/api/asks/"])
def test_a_list_takes_the_same_queries_however_long(api, noeta, django_assert_max_num_queries, url):
    for _ in range(12):
        noeta.start("payer", "Go")
    run_until_idle()
    with django_assert_max_num_queries(5):
        assert len(api.get(url).json()["results"]) == 12


@pytest.mark.parametrize("seed", range(3))
def test_pages_add_up_to_the_whole_through_any_rewinds(api, noeta, seed):
    dice, task = random.Random(seed), noeta.start("echo", "0", conversation=True)
    for turn in range(25):
        run_until_idle()
        points = [message.seq for message in noeta.messages(task) if is_rewind_point(message)]
        if points and dice.random() < 0.3:
            noeta.rewind(task, dice.choice(points[-4:]))
        else:
            noeta.send(task, str(turn))
    run_until_idle()

    messages = msgspec.to_builtins(noeta.messages(task))
    for limit in (1, 3, 500):
        assert walk(api, f"/api/tasks/{task}/messages/?limit={limit}") == messages
    events = walk(api, f"/api/tasks/{task}/events/?limit=7")
    assert [event["seq"] for event in events] == list(range(1, noeta.state(task).seq + 1))
    assert "TaskRewound" in {event["type"] for event in events}
    for kind in ("messages", "events"):
        assert walk(api, f"/api/tasks/{task}/{kind}/?after={2**53}") == []


@pytest.mark.parametrize("kind", ["messages", "events"])
def test_a_page_reads_only_its_own_events(api, noeta, monkeypatch, kind):
    task = noeta.start("echo", "0", conversation=True)
    for turn in range(30):
        run_until_idle()
        noeta.send(task, str(turn))
    real, read = sql.events, []
    monkeypatch.setattr(sql, "events", lambda *args: read.extend(rows := real(*args)) or rows)

    assert len(api.get(f"/api/tasks/{task}/{kind}/?after=40&limit=5").json()["results"]) == 5
    assert len(read) == 6


@pytest.mark.skipif(connection.vendor != "sqlite", reason="PostgreSQL plans by a table's size")
def test_rewinds_are_found_by_their_own_index(noeta):
    rewinds = Event.objects.filter(task=noeta.start("echo", "0"), type="TaskRewound", seq__gt=0)
    assert "noeta_event_rewound" in rewinds.values_list("seq", "causation_id").explain()
