from datetime import timedelta

import pytest
from django.utils import timezone
from django.utils.module_loading import import_string
from django_q.brokers import get_broker
from django_q.models import OrmQ, Schedule
from django_q.scheduler import scheduler

from dispatch import cron
from dispatch.agents import Agent
from dispatch.client import Invalid
from dispatch.models import Task

# The scheduler closes stale connections, and with them an ordinary test's transaction.
pytestmark = pytest.mark.django_db(transaction=True)
GOAL = "Say 'hi' to \"José\", {x}\\n\n"


@pytest.fixture(autouse=True)
def _agent():
    Agent("digest")


def due(**ago):
    Schedule.objects.update(next_run=timezone.now() - timedelta(**ago))


def deliver(job):
    return import_string(job.task["func"])(*job.task["args"], **job.task["kwargs"])


def test_a_tick_delivered_twice_starts_one_task(owner, noeta):
    cron.schedule("daily", "digest", GOAL, cron="0 0 1 1 *", owner=owner, context={"n": 1})
    scheduler(get_broker())
    assert not OrmQ.objects.exists()
    due(seconds=1)
    scheduler(get_broker())
    scheduler(get_broker())
    job = OrmQ.objects.get()

    assert deliver(job) == deliver(job) == Task.objects.get().id
    header = noeta.state(Task.objects.get().id).header
    assert (header.goal, header.context, header.owner_name) == (GOAL, {"n": 1}, "owner")
    assert cron.start(**job.task["kwargs"] | {"goal": "Edited since"}) is None
    assert Task.objects.count() == 1


def test_each_tick_of_each_schedule_has_its_own_task():
    for name in ("one", "two"):
        cron.schedule(name, "digest", "Go", cron="0 0 1 1 *")
    for seconds in (2, 1):
        due(seconds=seconds)
        scheduler(get_broker())
    assert len({deliver(job) for job in OrmQ.objects.all()}) == Task.objects.count() == 4


def test_scheduling_again_updates_and_keeps_a_tick_that_is_due():
    cron.schedule("daily", "digest", "Old", cron="0 9 * * *")
    due(minutes=1)
    assert cron.schedule("daily", "digest", "New", cron="0 9 * * *").next_run < timezone.now()
    cron.schedule("daily", "digest", "New", cron="30 7 * * *")
    row = Schedule.objects.get()
    assert (row.next_run.hour, row.next_run.minute, "New" in row.kwargs) == (7, 30, True)


@pytest.mark.parametrize("wrong", [{"cron": "daily"}, {"agent": "x"}, {"goal": ""}, {"name": ""}])
def test_a_mistake_is_refused_when_it_is_made(wrong):
    with pytest.raises(Invalid) as refusal:
        cron.schedule(**{"name": "n", "agent": "digest", "goal": "Go", "cron": "* * * * *"} | wrong)
    assert [refusal.value.field] == list(wrong) and not Schedule.objects.exists()
