import json
import signal
import time

import psutil
import pytest
from django.contrib.auth.models import Group
from django.db import connection, transaction
from django_q.models import OrmQ

from dispatch.agents import Agent
from dispatch.client import NoWorker
from dispatch.models import Task, Worker
from dispatch.queue import alibi
from ledger import bus
from ledger.models import Event, Stream
from ledger.scratch import private_folder
from tests.dispatch.engine.helpers import payloads, texts
from tests.support.processes import is_gone, wait_for

pytestmark = pytest.mark.cluster


class Stage:
    def __init__(self, folder, cluster, client):
        self.folder, self._cluster, self.client = folder, cluster, client

    def cluster(self, **options):
        return self._cluster("tests.dispatch.worker.app", GATES=self.folder, **options)

    def start(self, *calls):
        return self.client.start("scripted", json.dumps(calls))

    def arrivals(self, gate, count=1):
        """The process of each call that has reached a gate, once `count` have."""
        wait_for(lambda: len(list(self.folder.glob(f"{gate}.*"))) >= count, 60, gate)
        return [int(mark.name.split(".")[1]) for mark in self.folder.glob(f"{gate}.*")]

    def open(self, gate):
        (self.folder / gate).touch()


@pytest.fixture
def stage(tmp_path, cluster, noeta):
    # Only the workers need the real definitions.
    Agent("scripted"), Agent("talker")
    return Stage(tmp_path, cluster, noeta)


@pytest.fixture
def postgres():
    if connection.vendor != "postgresql":
        pytest.skip("This needs a database server.")


def at(effect, gate="gate"):
    return effect, {"gate": gate}


def test_one_process_holds_hundreds_of_leases_on_a_few_connections(stage, noeta):
    (worker,) = stage.cluster().workers()
    tasks = [stage.start(("count_groups", {}), at("read")) for _ in range(300)]
    stage.arrivals("gate", 300)
    assert len(worker.net_connections("tcp")) <= 12
    stage.open("gate")
    assert {noeta.wait(task, 60).answer for task in tasks} == {"Done."}


def test_a_frozen_worker_that_lost_its_lease_appends_nothing(stage, noeta):
    cluster = stage.cluster(processes=2, lease=1)
    task = stage.start(at("read"))
    frozen = psutil.Process(stage.arrivals("gate")[0])
    freeze_between_writes(frozen)
    stage.arrivals("gate", 2)
    before = Event.objects.count()
    frozen.resume()
    successor = psutil.Process(next(pid for pid in stage.arrivals("gate") if pid != frozen.pid))
    stage.open("gate")

    assert noeta.wait(task, 30).answer == "Done."
    wait_for(lambda: "lease was reclaimed" in cluster.output)
    assert (texts(noeta, task), Event.objects.count()) == (
        [f"passed in {successor.pid}"],
        before + 4,
    )


def freeze_between_writes(process):
    """On SQLite, one that is caught in a heartbeat would be killed instead."""
    while True:
        process.suspend()
        wait_for(lambda: process.status() == psutil.STATUS_STOPPED)
        if not any(file.path.endswith("-turn") for file in process.open_files()):
            return
        process.resume()
        time.sleep(0.01)


def test_a_worker_frozen_inside_an_atomic_tool_loses_its_locks_and_its_write(stage, noeta):
    stage.cluster(processes=2, lease=1)
    task = stage.start(at("atomic"))
    frozen = psutil.Process(stage.arrivals("gate")[0])
    frozen.suspend()
    stage.open("gate")
    # Well short of the tool's timeout, although its successor needs the same unique row.
    assert noeta.wait(task, 20).answer == "Done."
    assert texts(noeta, task)[0].startswith("passed")
    if connection.vendor == "sqlite":
        assert is_gone(frozen)
    else:
        frozen.resume()
        wait_for(lambda: Worker.objects.get(pid=frozen.pid).tasks == 0)
    assert Group.objects.count() == 1


def test_a_dead_workers_task_moves_again_within_the_lease_and_two_seconds(stage, noeta):
    stage.cluster(lease=2)
    task = stage.start(at("read"))
    psutil.Process(stage.arrivals("gate")[0]).kill()
    killed = time.time()
    stage.open("gate")
    assert noeta.wait(task, 30).answer == "Done."
    assert Event.objects.get(type="StepAttemptAbandoned").at.timestamp() - killed < 2 + 2


@pytest.mark.parametrize("effect", ["external", "atomic"])
def test_a_step_longer_than_the_lease_runs_once_and_costs_no_neighbour_its_lease(
    stage, noeta, effect
):
    stage.cluster(processes=2, lease=1)
    neighbours = [stage.start(at("external", "beside")) for _ in range(4)]
    stage.arrivals("beside", 4)
    task = stage.start(at(effect))
    stage.arrivals("gate")
    time.sleep(3)
    stage.open("gate"), stage.open("beside")
    assert {noeta.wait(each, 30).answer for each in (task, *neighbours)} == {"Done."}
    assert not Event.objects.filter(type="StepAttemptAbandoned").exists()


def test_only_the_task_that_kills_its_worker_is_parked(stage, noeta):
    stage.cluster(lease=1)
    for _ in range(200):
        stage.start(at("read"))
    stage.arrivals("gate", 200)
    stage.open("poison")
    killer = stage.start(at("die", "poison"))
    stage.arrivals("poison", 2)
    stage.open("gate")

    wait_for(lambda: Task.objects.filter(status="completed").count() == 200, 90)
    assert noeta.wait(killer, 30).status == "suspended"
    assert [(ask.kind, ask.task_id) for ask in noeta.asks()] == [("parked", killer)]
    assert len(stage.arrivals("poison")) <= 3 == len(payloads(killer, "StepAttemptAbandoned"))


@pytest.mark.parametrize("to_group", [False, True])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_orderly_stop_lets_a_tool_finish_and_hands_its_lease_back(
    stage, noeta, number, to_group
):
    cluster = stage.cluster()
    task = stage.start(at("external"), at("external", "never"))
    stage.arrivals("gate")
    family = cluster.family()
    cluster.signal_group(number) if to_group else cluster.process.send_signal(number)
    wait_for(lambda: "Stopping" in cluster.output)
    stage.open("gate")

    assert (cluster.process.wait(20), all(map(is_gone, family))) == (0, True)
    row = noeta.task(task)
    assert (len(texts(noeta, task)), row.crashes, row.due is None) == (1, 0, False)
    assert (Stream.objects.get().lease_id, Worker.objects.count()) == (None, 0)


def test_a_tool_that_outlasts_the_grace_period_is_handed_back_without_blame(stage, noeta):
    cluster = stage.cluster(GRACE_SECONDS=0.2)
    task = stage.start(at("read"))
    stage.arrivals("gate")
    cluster.process.terminate()
    assert cluster.process.wait(20) == 0
    assert (Stream.objects.get().lease_id, noeta.task(task).crashes) == (None, 0)


@pytest.mark.parametrize("victims", [[0], [1], [0, 1]], ids=["main", "sentinel", "both"])
def test_killing_the_supervisors_leaves_no_orphans(stage, victims):
    family = stage.cluster(GRACE_SECONDS=0.2).family()
    for index in victims:
        family[index].kill()
    wait_for(lambda: all(map(is_gone, family)), 20)


def test_an_interrupt_stops_a_stalled_reply_and_keeps_its_text(stage, noeta):
    stage.cluster()
    listener = bus.Listener(bus.DELTAS)
    task = noeta.start("talker", "Talk")
    ((_, deltas),) = wait_for(lambda: listener.receive(0.1))
    listener.close()
    assert json.loads(deltas) == [[task, 4, False, 0, "So far"]]

    noeta.interrupt(task)
    assert noeta.wait(task, 10).runtime.stop.code == "interrupted"
    reply = noeta.messages(task)[1]
    assert (reply.text, reply.cut) == ("So far", "interrupt")


def test_a_timer_fires_in_a_worker_that_never_saw_it_set(stage, noeta):
    cluster = stage.cluster()
    task = stage.start(("sleep", {"seconds": 1}))
    wait_for(lambda: payloads(task, "TaskSuspended"))
    cluster.kill()
    stage.cluster()
    wait_for(lambda: noeta.state(task).answer == "Done.")


def test_a_tools_own_q2_job_goes_to_the_projects_broker(stage, noeta):
    stage.cluster()
    noeta.wait(stage.start(("enqueue", {})), 30)
    assert OrmQ.objects.get().func() == "math.floor"


def test_wait_says_that_no_worker_is_running(stage, noeta):
    with pytest.raises(NoWorker, match="noeta worker"):
        noeta.wait(stage.start(), 0.05)


def test_a_slow_transaction_of_the_project_stalls_no_worker(postgres, stage, noeta):
    stage.cluster()
    task = stage.start(at("read"), at("read", "later"))
    stage.arrivals("gate")
    with transaction.atomic():
        noeta.send(task, "Not committed yet")
        unborn = stage.start()
        stage.open("gate")
        stage.arrivals("later")
        assert noeta.state(unborn).status == "pending"
    assert noeta.wait(unborn, 30).answer == "Done."


def test_dropped_connections_lose_nothing_and_park_nothing(postgres, stage, noeta):
    stage.cluster()
    task = stage.start(
        ("count_groups", {}), at("external"), *[("count_groups", {})] * 3, at("atomic")
    )
    stage.arrivals("gate")
    connection.cursor().execute(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
        "WHERE datname = current_database() AND pid <> pg_backend_pid()"
    )
    stage.open("gate")
    assert (noeta.wait(task, 30).answer, texts(noeta, task)[2:5]) == ("Done.", ["0"] * 3)
    assert noeta.wait(stage.start(), 30).answer == "Done."


def test_a_transaction_that_a_tool_leaves_open_is_no_success_and_blocks_nobody(stage):
    stage.cluster()
    for how in ("autocommit", "atomic", "sql"):
        stage.client.wait(task := stage.start(("leave_open", {"how": how})), 30)
        assert "TransactionManagementError" in stage.client.asks(task).get().prompt
    stage.open("later")
    stage.client.wait(stage.start(("atomic", {"gate": "later"})), 30)
    assert [group.name for group in Group.objects.all()] == ["later"]


def test_an_atomic_tool_that_always_loses_its_connection_ends_as_an_error(stage):
    stage.cluster()
    assert stage.client.wait(task := stage.start(("hang_up", {})), 30).answer == "Done."
    assert "changed nothing" in texts(stage.client, task)[0]
    assert not Group.objects.exists()


@pytest.mark.skipif(connection.vendor != "sqlite", reason="Only SQLite has one write lock.")
def test_a_death_while_a_task_queues_for_the_write_lock_is_not_held_against_it(stage):
    stage.cluster(lease=1)
    task = stage.start(at("read"))
    psutil.Process(stage.arrivals("gate")[0]).kill()
    (second,) = set(stage.arrivals("gate", 2)) & set(psutil.pids())
    evidence = private_folder(alibi.FOLDER) / task
    with transaction.atomic():
        stage.open("gate")
        wait_for(evidence.exists)
        psutil.Process(second).kill()
    assert stage.client.wait(task, 30).answer == "Done."
    assert [each.crashes for each in payloads(task, "StepAttemptAbandoned")] == [1, 1]
    assert not evidence.exists()


def test_a_guard_or_recall_that_loses_its_connection_is_asked_again(postgres, stage):
    stage.cluster()
    Agent("unlucky")
    state = stage.client.wait(task := stage.client.start("unlucky", '[["count_groups", {}]]'), 30)
    assert (state.answer, state.governance.denials) == ("Done.", [])
    assert [m.text for m in stage.client.messages(task) if m.origin == "memory"] == ["Recalled."]
