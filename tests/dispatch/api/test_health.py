import pytest
from django.db import OperationalError, connection

from dispatch import clock as real_clock
from dispatch import health
from dispatch.models import Worker
from dispatch.testing import run_until_idle
from ledger.fields import new_id


def add_worker(seen_at):
    Worker.objects.create(id=new_id(), host="h", pid=1, started_at=0, seen_at=seen_at, tasks=0)


def test_only_live_workers_count(api):
    add_worker(seen_at=0)
    response = api.get("/api/health/")
    assert (response.status_code, response.json()) == (
        503,
        {"ok": False, "database": True, "workers": 0, "oldest_ready_seconds": None},
    )
    add_worker(real_clock.now())
    response = api.get("/api/health/")
    assert (response.status_code, response.json()["workers"]) == (200, 1)


def test_the_age_counts_new_and_woken_tasks_but_not_waiting_ones(noeta, system, clock):
    task = noeta.start("waiter", "Wait")
    clock.advance(100)
    noeta.start("echo", "Later")
    assert health.check().oldest_ready_seconds == pytest.approx(100, abs=10)
    noeta.send(task, "It cannot take this yet")
    run_until_idle()
    assert health.check().oldest_ready_seconds is None
    system.signal(task, "go")
    clock.advance(500)
    assert health.check().oldest_ready_seconds == pytest.approx(500, abs=10)


def test_without_a_database_it_still_answers(api):
    def away(*args):
        raise OperationalError

    with connection.execute_wrapper(away):
        response = api.get("/api/health/")
        assert health.check().database is False
    assert (response.status_code, response.json()["database"]) == (503, False)


@pytest.mark.cluster
def test_a_real_cluster_is_healthy_and_ends_a_wait(cluster, api, owner):
    cluster()
    assert api.get("/api/health/").json()["ok"] is True
    url = api.post("/api/tasks/", {"agent": "echo", "goal": "Hi"})["Location"]
    state = api.get(f"{url}state/?wait=30").json()
    assert state["runtime"]["stop"]["code"] == "agent_missing"
