import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest
from django.db import connection, transaction

from dispatch.agents import Agent
from dispatch.testing import ScriptedModel, run_until_idle
from ledger import log, observers
from ledger.errors import LedgerError
from ledger.models import Event, Stream
from tests.ledger.support import finished_tree, new_journal, said

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def observe():
    with ExitStack() as stack:
        yield lambda observer: stack.callback(observers.subscribe(observer))


@pytest.fixture
def run(noeta):
    Agent("a", model=ScriptedModel(["Done."]))

    def run():
        task = noeta.start("a", "Go.")
        run_until_idle()
        assert noeta.state(task).status == "completed"
        return task

    return run


def test_each_envelope_is_seen_once_in_order_on_the_writers_thread(noeta, observe):
    seen = []
    observe(lambda event: seen.append((event, threading.get_ident())))
    tasks = finished_tree(noeta)
    for task in tasks:
        assert [event for event, _ in seen if event.task_id == task] == log.read(task)
    assert {thread for _, thread in seen} == {threading.get_ident()}


def test_an_envelope_is_seen_after_its_commit_and_outside_any_lock(noeta, observe):
    def is_committed_and_unlocked(event):
        with transaction.atomic():
            Stream.objects.select_for_update(nowait=True).get(pk=event.task_id)
            return Event.objects.filter(task=event.task_id, seq=event.seq).exists()

    found = []
    with ThreadPoolExecutor(1) as other:
        observe(lambda e: found.append(other.submit(is_committed_and_unlocked, e).result(5)))
        finished_tree(noeta)
        other.submit(lambda: connection.close()).result()
    assert found == [True] * Event.objects.count()


def test_nothing_is_seen_of_a_transaction_that_rolls_back(noeta, run, observe):
    seen = []
    observe(seen.append)
    with suppress(ZeroDivisionError), transaction.atomic():
        noeta.start("a", "Go.")
        raise ZeroDivisionError
    assert seen == []


def test_a_failing_observer_stops_neither_the_task_nor_other_observers(run, observe, caplog):
    seen = []
    observe(lambda event: 1 / 0)
    observe(seen.append)
    task = run()
    assert seen == log.read(task)
    assert [(r.task_id, r.seq) for r in caplog.records if r.exc_info] == [
        (task, event.seq) for event in seen
    ]


def test_an_observer_cannot_become_a_writer(noeta, run, observe, caplog):
    def append_with_the_live_lease(event):
        journal = log.load(event.task_id)
        journal.record(said("Forged."), 1, "observer", "observer")
        log.append(journal.batch(), Stream.objects.get(pk=event.task_id).lease_id)

    observe(append_with_the_live_lease)
    observe(lambda event: noeta.start("a", "Another stream."))
    task = run()

    assert Event.objects.count() == len(log.read(task)) == 6
    assert [record.exc_info[0] for record in caplog.records] == [LedgerError] * 12


def test_an_observer_can_be_removed(run):
    seen = []
    observers.subscribe(seen.append)()
    run()
    assert seen == []


def test_the_audit_observer_classifies_on_origin_and_attributes_on_actor(caplog):
    journal = new_journal()
    journal.mark_committed()
    for origin in ("engine", "llm", "tool", "observer", "system"):
        journal.record(said("Private."), 1, "llm" if origin == "tool" else "plugin:x", origin)

    with caplog.at_level(logging.INFO, "noeta.audit"):
        for event in journal.events:
            observers.AuditObserver()(event)

    assert [(record.category, record.actor) for record in caplog.records] == [
        ("decision", "plugin:x"),
        ("model", "plugin:x"),
        ("effect", "llm"),
        ("observation", "plugin:x"),
        ("input", "plugin:x"),
    ]
    assert "Private" not in caplog.text
