import io
from itertools import chain

import pytest
from django.core.management import CommandError
from django.db import connection

from dispatch import toolkit
from dispatch.agents import Agent
from dispatch.client import Conflict
from dispatch.models import Ask, Key, Task, Usage, Wake
from dispatch.queue import leases
from dispatch.queue.claims import claim
from dispatch.testing import ScriptedModel, call, run_until_idle
from ledger.fields import new_id
from ledger.models import Event
from tests.ledger.scenarios import Scenario
from tests.ledger.support import (
    execute,
    finished_tree,
    index_rows,
    noeta_command,
    refund,
    rewrite,
    tamper,
    wipe_indexes,
)
from tests.ledger.test_properties import SEEDS


def rebuild_from_nothing():
    wipe_indexes()
    return noeta_command("rebuild")


@pytest.fixture
def asking(noeta):
    """A task that waits for an approval."""
    Agent("a", tools=[refund], model=ScriptedModel([call("refund"), "Done."]))
    task = noeta.start("a", "Go.", key="once")
    run_until_idle()
    return task


@pytest.mark.parametrize("seed", SEEDS)
def test_it_recreates_the_rows_that_live_running_wrote(seed, owner, clock, frequent_snapshots):
    def check():
        live, inputs = index_rows(), (list(Wake.objects.values()), list(Key.objects.values()))
        rebuild_from_nothing()
        for rebuilt, written in zip(chain(*index_rows()), chain(*live), strict=True):
            assert rebuilt == written
        assert (list(Wake.objects.values()), list(Key.objects.values())) == inputs

    Scenario(300 + seed, owner, clock).play(after_each=check)
    check()


def test_it_corrects_rows_that_are_wrong_or_should_not_be_there(noeta, asking, make_user):
    finished_tree(noeta)
    live = index_rows()
    Task.objects.update(status="failed", owner=make_user("thief"), waits="no", cost=9, due=1)
    Ask.objects.update(outcome="denied", authority="anyone")
    Usage.objects.update(day=3, calls=99)
    for task_id in (asking, new_id()):
        Ask.objects.create(id=new_id(), task_id=task_id, created_at=0)

    assert noeta_command("rebuild") == "Rebuilt the indexes of 3 tasks.\n"
    assert index_rows() == live


@pytest.mark.parametrize(
    ("act", "outcome"),
    [
        (lambda client, ask: client.approve(ask.id), "approved"),
        (lambda client, ask: client.deny(ask.id), "denied"),
        (lambda client, ask: client.cancel(ask.task_id), "withdrawn"),
        (lambda client, ask: client.interrupt(ask.task_id), "withdrawn"),
        (lambda client, ask: client.rewind(ask.task_id, 2), "withdrawn"),
    ],
)
def test_an_ask_stays_closed_while_what_closed_it_is_only_a_wake(noeta, asking, act, outcome):
    ask = noeta.asks().get()
    act(noeta, ask)
    rebuild_from_nothing()

    assert Ask.objects.get().outcome == outcome
    with pytest.raises(Conflict):
        noeta.approve(ask.id)
    run_until_idle()
    assert not Wake.objects.exists()


def test_waiting_tasks_and_used_keys_carry_on(noeta, asking, clock):
    Agent("nap", tools=[toolkit.sleep], model=ScriptedModel([call("sleep", seconds=60), "Up."]))
    napping = noeta.start("nap", "Go.")
    run_until_idle()
    pending = noeta.start("nap", "Later.")
    rebuild_from_nothing()

    assert noeta.start("a", "Go.", key="once") == asking
    noeta.approve(noeta.asks().get().id)
    clock.advance(61)
    run_until_idle()
    statuses = [noeta.task(task).status for task in (asking, napping, pending)]
    assert statuses == ["completed", "completed", "suspended"]


def test_a_wake_that_a_wrong_row_held_back_is_delivered(noeta, asking):
    Task.objects.update(waits="[]")
    noeta.approve(noeta.asks().get().id)
    run_until_idle()
    assert noeta.task(asking).status == "suspended"

    noeta_command("rebuild")
    run_until_idle()
    assert noeta.task(asking).status == "completed"


def test_a_leased_task_is_left_to_its_worker(noeta):
    Agent("a", model=ScriptedModel(["Done."]))
    noeta.start("a", "Go.")
    (lease,) = claim(new_id(), 1)
    live = index_rows()

    noeta_command("rebuild")
    assert index_rows() == live
    assert leases.is_lease_valid(lease)
    rebuild_from_nothing()
    assert claim(new_id(), 1) == []


def test_deleting_a_user_leaves_the_log_alone_and_the_tasks_without_an_owner(noeta, owner, system):
    root, _ = finished_tree(noeta)
    recorded = list(Event.objects.values())
    pk = owner.pk
    owner.delete()
    rebuild_from_nothing()

    assert list(Task.objects.values_list("owner", flat=True)) == [None, None]
    assert list(Event.objects.values()) == recorded
    assert (system.state(root).header.owner, system.state(root).header.owner_name) == (
        str(pk),
        "owner",
    )


@pytest.mark.parametrize("seq", [1, 3])
@pytest.mark.parametrize("wiped", [True, False])
def test_it_carries_on_past_a_damaged_stream(noeta, system, asking, seq, wiped):
    root, _ = finished_tree(noeta)
    tamper("UPDATE noeta_event SET actor = 'x' WHERE task_id = ? AND seq = ?", asking, seq)
    if wiped:
        wipe_indexes()
    out = io.StringIO()

    with pytest.raises(CommandError, match="Could not rebuild 1 task"):
        noeta_command("rebuild", out=out)

    assert f"Task {asking}, seq {seq}: the event does not match its hash." in out.getvalue()
    assert noeta.task(root).status == "completed"
    damaged = system.task(asking)
    assert "damaged" in damaged.problem
    assert (damaged.owner_id is None) == (wiped and seq == 1)


@pytest.mark.skipif(connection.vendor != "sqlite", reason="PostgreSQL enforces types")
@pytest.mark.parametrize(
    "change",
    [
        "noeta_event SET tool = CAST(x'ff' AS text) WHERE task_id = ?",
        "noeta_event SET payload = x'00' WHERE task_id = ?",
        "noeta_stream SET head_hash = 'x' WHERE id = ?",
        "noeta_stream SET snapshot_seq = 'x' WHERE id = ?",
    ],
)
def test_it_carries_on_past_a_value_of_the_wrong_type(noeta, asking, change):
    root, _ = finished_tree(noeta)
    tamper(f"UPDATE {change}", asking)
    with pytest.raises(CommandError, match="Could not rebuild 1 task"):
        rebuild_from_nothing()
    assert noeta.task(root).status == "completed"


def test_it_keeps_the_rows_of_a_task_that_a_newer_version_wrote(noeta, asking):
    rewrite(asking, 3, type="SomethingNew")
    _, asks, usage = index_rows()

    with pytest.raises(CommandError):
        noeta_command("rebuild")

    assert index_rows()[1:] == (asks, usage)
    assert "newer version" in noeta.task(asking).problem


def test_it_says_when_it_drops_a_task_whose_stream_is_gone(asking):
    execute("DELETE FROM noeta_stream")
    out = io.StringIO()
    with pytest.raises(CommandError):
        noeta_command("rebuild", out=out)
    assert f"Task {asking}: it is in the task list, but its stream has been" in out.getvalue()
    assert index_rows() == ([], [], [])
