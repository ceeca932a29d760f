import threading
from contextlib import closing

import pytest
from django.db import OperationalError, ProgrammingError, connection, transaction

from dispatch import clock
from dispatch.agents import Agent
from dispatch.models import Task, Wake
from dispatch.queue import leases
from dispatch.queue.claims import claim
from dispatch.queue.hold import Hold, Resources
from dispatch.queue.pools import OneConnection, Pool
from dispatch.testing import ScriptedModel, run_until_idle
from dispatch.worker.owners import Owners
from ledger import db, events, log, sql
from ledger.errors import LeaseLost
from ledger.fields import new_id
from ledger.models import Blob, Event, Stream
from ledger.wakes import MessageSent
from tests.dispatch.engine.helpers import Crash, payloads, run, run_through_crashes

HOLDER = new_id()


@pytest.fixture
def task(noeta):
    Agent("a", model=ScriptedModel(["One.", "Two.", "Three."]))
    return noeta.start("a", "Go", conversation=True)


def a_batch(task):
    journal = log.load(task)
    journal.record(events.AgentBound("x" * 5000), clock.micros())
    return journal.batch()


def expire():
    Stream.objects.exclude(lease_id=None).update(lease_expires_at=1)


def holding(lease, pool=None):
    pool = pool or OneConnection(db.current())
    hold = Hold(lease, Resources(pool, pool))
    hold.load()
    hold.journal.record(events.AgentBound("x"), clock.micros())
    return hold


def test_a_lease_is_exclusive(task):
    (lease,) = claim(HOLDER, 10)
    assert (lease.task_id, leases.is_lease_valid(lease), claim(new_id(), 10)) == (task, True, [])
    with pytest.raises(LeaseLost):
        log.append(a_batch(task), new_id())
    log.append(a_batch(task), lease.lease_id)
    assert (leases.requeue_stale(), Event.objects.count()) == (0, 3)


@pytest.mark.parametrize("has_successor", [False, True])
def test_a_reclaimed_lease_appends_nothing_even_before_its_successor_writes(task, has_successor):
    (lease,) = claim(HOLDER, 1)
    hold = holding(lease)
    expire()
    assert leases.requeue_stale() == 1
    if has_successor:
        assert claim(new_id(), 1)[0].crashes == 1

    for attempt in (lambda: log.append(a_batch(task), lease.lease_id), hold.commit, hold.release):
        with pytest.raises(LeaseLost):
            attempt()
    leases.heartbeat(HOLDER, [task])
    assert (leases.is_lease_valid(lease), leases.renew(lease)) == (False, False)
    assert (Event.objects.count(), Blob.objects.count(), Stream.objects.get().head_seq) == (2, 0, 2)


def test_an_expired_lease_is_refused_until_a_heartbeat_renews_it(task):
    (lease,) = claim(HOLDER, 1)
    expire()
    with pytest.raises(LeaseLost):
        log.append(a_batch(task), lease.lease_id)
    leases.heartbeat(HOLDER, [task])
    log.append(a_batch(task), lease.lease_id)
    assert Event.objects.count() == 3


def test_a_skewed_host_clock_does_not_decide_a_lease(task, clock):
    (lease,) = claim(HOLDER, 1)
    clock.advance(10**6)
    assert (leases.requeue_stale(), leases.is_lease_valid(lease)) == (0, True)


def test_a_wake_survives_its_lease_and_is_delivered_again(noeta, task):
    run_until_idle()
    noeta.send(task, "More")
    (first,) = claim(HOLDER, 1)
    expire()
    leases.requeue_stale()
    (second,) = claim(HOLDER, 1)
    assert first.wake_event == second.wake_event
    assert second.wake_event.event == MessageSent("More")


def test_a_wake_whose_record_landed_is_reconciled_not_recorded_twice(noeta):
    crashes = [Crash()]

    def script(request):
        if request.turn and crashes:
            raise crashes.pop()
        return "Reply."

    task = run(noeta, script, conversation=True)
    noeta.send(task, "More")
    with pytest.raises(Crash):
        run_until_idle()
    assert (len(payloads(task, "TaskWoken")), Wake.objects.count(), noeta.queued(task)) == (
        1,
        1,
        [],
    )
    run_through_crashes()
    assert (len(payloads(task, "TaskWoken")), Wake.objects.count()) == (1, 0)
    assert [m.text for m in noeta.messages(task)] == ["Go", "Reply.", "More", "Reply."]


def test_a_wake_that_races_a_release_is_not_missed(noeta, task, monkeypatch):
    release, late = Hold.release, ["Late"]

    def release_after_a_send(hold):
        if late:
            noeta.send(task, late.pop())
        release(hold)

    monkeypatch.setattr(Hold, "release", release_after_a_send)
    run_until_idle()
    assert noeta.state(task).answer == "Two."


def test_the_engine_reads_no_state_from_the_index(noeta, task):
    Task.objects.update(agent="other", goal="other", conversation=False, owner=None)
    run_until_idle()
    assert log.load(task).state.status == "suspended"


def test_a_commit_whose_answer_is_lost_lands_once(transactional_db, task, monkeypatch):
    hold = holding(claim(HOLDER, 1)[0])
    commit = hold.resources.group._commit

    def lose_the_answer(*arguments):
        commit(*arguments)
        raise OperationalError

    monkeypatch.setattr(hold.resources.group, "_commit", lose_the_answer)
    hold.commit()
    assert log.load(task).head == hold.journal.head


def test_a_group_commit_refuses_only_the_member_that_is_fenced(transactional_db, noeta, task):
    for _ in range(19):
        noeta.start("a", "Go")
    pool, outcomes = Pool(1), {}
    holds = [holding(lease, pool) for lease in claim(HOLDER, 20)]
    Stream.objects.filter(pk=task).update(lease_id=new_id())

    def commit(hold):
        try:
            hold.commit()
            outcomes[hold.lease.task_id] = "committed"
        except LeaseLost:
            outcomes[hold.lease.task_id] = "refused"

    threads = [threading.Thread(target=commit, args=[hold]) for hold in holds]
    taken = pool.take()
    for thread in threads:
        thread.start()
    pool.give(taken)
    for thread in threads:
        thread.join()
    pool.close()
    assert (outcomes.pop(task), set(outcomes.values())) == ("refused", {"committed"})
    assert Event.objects.filter(seq=3).count() == 19


def test_a_reclaim_cannot_slip_between_the_fence_and_the_commit(transactional_db, task):
    if connection.vendor != "postgresql":
        pytest.skip("SQLite has one writer at a time.")
    (lease,) = claim(HOLDER, 1)
    other = Pool(1)
    lock = "SELECT 1 FROM noeta_stream FOR NO KEY UPDATE SKIP LOCKED"
    with transaction.atomic():
        sql.append(connection, log.prepare(a_batch(task), lease.lease_id))
        assert other.run(lambda: db.query(db.current(), lock)) == []
    other.close()


def test_a_stream_from_a_newer_version_is_left_for_a_newer_worker(noeta, task):
    class FromTheFuture(events.Payload, frozen=True):
        pass

    (lease,) = claim(HOLDER, 1)
    journal = log.load(task)
    journal.record(FromTheFuture(), clock.micros())
    journal.snapshot(clock.micros())
    log.append(journal.batch(), lease.lease_id)
    leases.hand_back(HOLDER)
    run_until_idle()

    row = noeta.task(task)
    assert (noeta.state(task).seq, "newer version" in row.problem, row.due > clock.now()) == (
        4,
        True,
        True,
    )


@pytest.mark.skipif(connection.vendor != "postgresql", reason="This needs a database server.")
def test_a_claim_leaves_every_other_commit_waiting_for_the_disk(transactional_db, task):
    def setting():
        return db.query(db.current(), "SHOW synchronous_commit")

    with transaction.atomic():
        assert claim(HOLDER, 1) and setting() == [("on",)]
        transaction.set_rollback(True)
    assert claim(HOLDER, 1) and setting() == [("on",)]


def test_leases_that_were_lost_before_any_attempt_count_as_one_crash(noeta, task):
    for _ in range(4):
        assert claim(HOLDER, 1, "all")
        leases.hand_back(HOLDER, crashed=True)
    run_until_idle()
    assert [each.crashes for each in payloads(task, "StepAttemptAbandoned")] == [1]
    assert noeta.state(task).answer == "One."


def test_a_release_that_fails_commits_no_suspension_and_repeats_no_wake(
    noeta, task, clock, monkeypatch
):
    run_until_idle()
    noeta.send(task, "More")
    failures, release = [ProgrammingError()], Hold.release

    def fail_once(hold):
        if failures:
            raise failures.pop()
        release(hold)

    monkeypatch.setattr(Hold, "release", fail_once)
    run_until_idle()
    assert len(payloads(task, "TaskSuspended")) == 1
    clock.advance(31)
    run_until_idle()
    assert (noeta.state(task).answer, len(payloads(task, "TaskWoken"))) == ("Two.", 1)


@pytest.mark.skipif(connection.vendor != "postgresql", reason="This needs a database server.")
def test_owners_still_load_after_a_migration_has_changed_their_table(transactional_db, owner):
    with closing(Pool(1)) as pool:
        for width in (151, 150):
            for _ in range(3):
                assert Owners().get(str(owner.pk), pool).date_joined == owner.date_joined
            connection.cursor().execute(
                f"ALTER TABLE auth_user ALTER first_name TYPE varchar({width})"
            )
