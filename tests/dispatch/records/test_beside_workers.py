"""The commands, racing real workers and real transactions."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from django.contrib.auth.models import Group
from django.db import connection, transaction

from dispatch.agents import Agent
from dispatch.client import Client, Conflict
from dispatch.models import Ask, Task, Wake
from dispatch.records import locking
from dispatch.records.purge import purge
from dispatch.testing import ScriptedModel, call, run_until_idle
from ledger.models import Stream
from tests.ledger.support import (
    execute,
    finished_tree,
    index_rows,
    noeta_command,
    refund,
    wipe_indexes,
)
from tests.support.processes import wait_for

APP = "tests.dispatch.records.app"
pytestmark = pytest.mark.django_db(transaction=True)
on_postgres = pytest.mark.skipif(
    connection.vendor != "postgresql", reason="SQLite runs one writer at a time"
)


@pytest.fixture
def workers(cluster):
    # Only the names matter in this process.
    Agent("payer"), Agent("endless")
    return cluster(APP, processes=2)


def approve_all_until_done(client, meanwhile):
    def is_done():
        meanwhile()
        for ask in client.asks():
            client.approve(ask.id)
        return not client.tasks().exclude(status="completed").exists()

    wait_for(is_done, 60)


@pytest.mark.cluster
def test_rebuild_and_verify_disturb_no_worker(noeta, workers):
    tasks = []

    def meanwhile():
        if len(tasks) < 40:
            tasks.extend(noeta.start("payer", "Go.") for _ in range(4))
        noeta_command("rebuild")
        noeta_command("verify")

    approve_all_until_done(noeta, meanwhile)

    assert sorted(Group.objects.values_list("name", flat=True)) == sorted(tasks)
    assert not Wake.objects.exists()
    left = index_rows()
    wipe_indexes()
    noeta_command("rebuild")
    assert index_rows() == left
    assert "Traceback" not in workers.output


@pytest.mark.cluster
def test_purge_takes_running_tasks_and_spares_those_that_share_blobs(noeta, make_user, workers):
    leaver, tasks = Client(make_user("leaver", "start_task")), []

    def meanwhile():
        if len(tasks) < 12:
            doomed = [leaver.start("endless", "Go.") for _ in range(3)]
            wait_for(Stream.objects.filter(pk__in=doomed, head_seq__gt=10).exists)
            tasks.extend(noeta.start("payer", "Go.") for _ in range(3))
            noeta_command("purge", "--owner", "leaver", "--confirm")

    approve_all_until_done(noeta, meanwhile)

    assert sorted(Stream.objects.values_list("pk", flat=True)) == sorted(tasks)
    assert Group.objects.count() == len(tasks)
    assert "No faults" in noeta_command("verify")
    assert "Traceback" not in workers.output


@contextmanager
def slow_transaction(work):
    """Another connection does `work`, and commits once a lock of its own has been waited for."""
    has_worked = threading.Event()

    def run():
        try:
            with transaction.atomic():
                result = work()
                has_worked.set()
                wait_for(lambda: execute("SELECT 1 FROM pg_locks WHERE NOT granted"))
            return result
        finally:
            has_worked.set()
            connection.close()

    with ThreadPoolExecutor(1) as thread:
        outcome = thread.submit(run)
        has_worked.wait()
        yield outcome


@on_postgres
def test_purge_spares_a_blob_that_an_uncommitted_task_has_linked(noeta):
    root, _ = finished_tree(noeta)
    files = [("a.txt", "file of 'secret'")]

    with slow_transaction(lambda: noeta.start("child", "Go.", files=files)) as started:
        purge([root], 0)

    assert Task.objects.get().id == started.result()
    assert "No faults" in noeta_command("verify")


@pytest.fixture
def ask(noeta):
    Agent("a", tools=[refund], model=ScriptedModel([call("refund"), "Done."]))
    noeta.start("a", "Go.")
    run_until_idle()
    return noeta.asks().get()


@on_postgres
def test_rebuild_does_not_reopen_an_ask_whose_decision_is_committing(noeta, ask):
    with slow_transaction(lambda: noeta.approve(ask.id)):
        noeta_command("rebuild")
    assert Ask.objects.get().outcome == "approved"


@on_postgres
def test_a_lock_that_is_never_let_go_gives_an_error(ask, monkeypatch):
    monkeypatch.setattr(locking, "PATIENCE_SECONDS", 0)
    other = connection.copy()
    other.cursor().execute("BEGIN; SELECT FROM noeta_stream FOR UPDATE")
    with pytest.raises(Conflict, match="keeps a lock"):
        locking.give_way(lambda: locking.lock_streams([ask.task_id]))
    other.close()
