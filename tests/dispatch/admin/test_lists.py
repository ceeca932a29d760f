import csv
import io
from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from dispatch import clock as real_clock
from dispatch.admin import paging
from dispatch.admin.filters import EventFilters
from dispatch.client import Client
from dispatch.models import Task, Worker
from dispatch.subjects import tasks_about
from ledger.fields import new_id
from ledger.models import Blob, Event, Stream
from tests.dispatch.admin.helpers import body, refund_task, text, url
from tests.dispatch.engine.helpers import run
from tests.ledger.support import finished_tree, leased, tamper


def every_page(get, address, **query):
    while True:
        page = get(address, **query).context["page"]
        yield page
        if not page.cursor:
            return
        query["before"] = page.cursor


def listed(get, address, **query):
    return [row for page in every_page(get, address, **query) for row in page.rows]


def test_task_filters(get, noeta, owner, approver, make_user, clock):
    refunded = refund_task(owner, approver, subject=approver)
    clock.advance(timedelta(days=3))
    talk = run(Client(make_user("zoe", "start_task")), ["Hello."], "100% sure", conversation=True)
    root, child = finished_tree(noeta)
    today = real_clock.now().date()
    for query, expected in [
        ({}, [child, root, talk, refunded]),
        ({"q": "KETTLE"}, [refunded]),
        ({"q": "%"}, [talk]),
        ({"q": talk}, [talk]),
        ({"q": approver.pk}, [refunded]),
        ({"agent": "desk"}, [refunded]),
        ({"owner": "zoe"}, [talk]),
        ({"status": "suspended", "reason": "message"}, [talk]),
        ({"kind": "child"}, [child]),
        ({"kind": "imported"}, []),
        ({"root": root}, [child, root]),
        ({"since": today, "kind": "top-level"}, [root, talk]),
        ({"until": today - timedelta(days=1)}, [refunded]),
    ]:
        assert [task.id for task in listed(get, url("task"), **query)] == expected, query


@pytest.mark.parametrize("reach", [4, 1000])
def test_event_filters_find_each_match_once(get, noeta, refunded, approver, monkeypatch, reach):
    monkeypatch.setattr(paging, "PAGE_SIZE", 5)
    monkeypatch.setattr(EventFilters, "reach", reach)
    finished_tree(noeta)
    # Ties in time must not lose or repeat a row at the edge of a page.
    tamper("UPDATE noeta_event SET at = at - at % 5000")
    for query, lookup in [
        ({}, {}),
        ({"type": "AskOpened"}, None),
        ({"type": "ToolCallStarted", "tool": "refund"}, None),
        ({"origin": "llm"}, None),
        ({"actor": "engine", "task": refunded}, None),
        ({"actor": "bob", "type": "TaskWoken"}, {"actor": f"user:{approver.pk}"}),
    ]:
        expected = Event.objects.filter(**lookup or query).order_by("-at", "-task_id", "-seq")
        found = [(event.task_id, event.seq) for event in listed(get, url("eventlist"), **query)]
        assert found
        assert found == [event.pk for event in expected], query


def test_a_search_that_runs_out_of_reach_says_so(get, refunded, monkeypatch):
    monkeypatch.setattr(EventFilters, "reach", 3)
    page = text(get(url("eventlist"), tool="find_order"))
    assert "looked through 3 events, and there may be older matches" in page
    assert "no such events" not in page


@pytest.mark.parametrize("column", ["type", "actor"])
def test_a_rare_value_is_found_through_its_index(db, column):
    form = EventFilters({column: {"type": "TaskFailed", "actor": "user:1"}[column]})
    assert form.is_valid()
    if connection.vendor == "postgresql":
        connection.cursor().execute("SET LOCAL enable_seqscan = off")
    assert f"noeta_event_{column}" in Event.objects.filter(form.indexed()).explain()


def test_no_page_counts_rows(get, refunded):
    lists = ("task", "eventlist", "blob", "lease", "wake", "worker", "tombstone", "usagereport")
    with CaptureQueriesContext(connection) as queries:
        for address in [*map(url, lists), url("task_change", refunded)]:
            get(address)
    assert len(queries) > len(lists)
    assert not [query for query in queries if "COUNT(" in query["sql"].upper()]


def test_events_download_as_csv_with_the_filter(get, refunded):
    rows = csv.DictReader(io.StringIO(body(get(url("eventlist_csv"), tool="refund")).decode()))
    assert [row["type"] for row in rows] == [
        *("AskOpened", "TaskWoken", "ToolCallStarted", "MessagesAppended")
    ]


def test_blobs(get, noeta, refunded, monkeypatch):
    monkeypatch.setattr(paging, "PAGE_SIZE", 2)
    finished_tree(noeta)
    hashes = sorted(Blob.objects.values_list("hash", flat=True), reverse=True)
    assert [blob.hash for blob in listed(get, url("blob"))] == hashes
    (plan,) = listed(get, url("blob"), task=refunded)
    assert url("task_blob", refunded, plan.hash) in get(url("blob"), hash=plan.hash).text


def test_leases_and_workers(get, refunded):
    assert "No task is leased" in text(get(url("lease")))
    assert "No worker is running" in text(get(url("worker")))
    task, now = leased()[0].task_id, real_clock.now()
    holder = Stream.objects.get(pk=task).lease_holder
    for pid, worker, seen in ((1, holder, now), (2, new_id(), now - timedelta(hours=1))):
        Worker.objects.create(id=worker, host="box", pid=pid, started_at=now, seen_at=seen, tasks=1)

    assert {row.pid: row.live for row in listed(get, url("worker"))} == {1: True, 2: False}
    assert f"{task} box:1" in text(get(url("lease")))
    assert [row.expired for row in listed(get, url("lease"))] == [False]
    Stream.objects.filter(pk=task).update(lease_expires_at=now - timedelta(seconds=1))
    assert [row.expired for row in listed(get, url("lease"))] == [True]


def test_wakes(get, noeta):
    task = run(noeta, ["Hello."], conversation=True)
    noeta.send(task, "One more thing")
    page = text(get(url("wake"), task=task))
    assert "queued" in page
    assert "One more thing" in page
    assert "Inputs that are not in the log" in text(get(url("task_change", task)))
    Task.objects.update(status="completed")
    assert "undelivered" in text(get(url("wake")))


def test_the_lookup_of_a_subjects_tasks_uses_its_index(system, owner):
    if connection.vendor == "postgresql":
        connection.cursor().execute("SET LOCAL enable_seqscan = off")
    assert "noeta_task_subject" in tasks_about(owner, system).explain()
