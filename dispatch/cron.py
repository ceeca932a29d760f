"""Starting tasks on a timetable, through a django-q2 Schedule on an ordinary `qcluster`."""

from datetime import UTC, datetime
from typing import Any

from croniter import croniter
from django.contrib.auth import get_user_model
from django.db import router, transaction
from django_q.models import Schedule

from dispatch.agents import Agent, registry
from dispatch.client import Client, Conflict, Invalid, checking

_FUNCTION = "dispatch.cron.start"
_MAX_NAME_CHARS = 100


def schedule(
    name: str, agent: Agent | str, goal: str, *, cron: str, owner: Any = None, context: Any = None
) -> Any:
    """Create or update the Schedule of this name. An unchanged `cron` keeps its next run."""
    agent = agent.name if isinstance(agent, Agent) else agent
    if agent not in registry:
        raise Invalid("agent", f"There is no agent named {agent}.", "unknown_agent")
    if not croniter.is_valid(cron):
        raise Invalid("cron", f'{cron!r} is not a cron expression such as "0 9 * * 1-5".')
    arguments = {
        "name": checking.text("name", name, limit=_MAX_NAME_CHARS),
        "agent": agent,
        "goal": checking.text("goal", goal),
        "owner": None if owner is None else str(owner.pk),
        "context": checking.json_value("context", context),
    }
    with transaction.atomic(router.db_for_write(Schedule)):
        known = Schedule.objects.select_for_update().filter(name=name, func=_FUNCTION).first()
        row = known or Schedule(name=name, func=_FUNCTION, schedule_type=Schedule.CRON)
        row.kwargs, row.intended_date_kwarg = repr(arguments), "tick"
        if row.cron != cron:
            row.cron = cron
            row.next_run = row.calculate_next_run()
        row.save()
    return row


def start(
    *, name: str, agent: str, goal: str, tick: str, owner: Any = None, context: Any = None
) -> str | None:
    """What a Schedule calls. django-q2 may deliver a tick twice, and it starts one task."""
    user = None if owner is None else get_user_model()._base_manager.get(pk=owner)
    key = f"cron:{name}:{datetime.fromisoformat(tick).astimezone(UTC).isoformat()}"
    try:
        return Client.system().start(agent, goal, context=context, key=key, owner=user)
    except Conflict:
        # This tick has already started a task, from before the schedule was edited.
        return None
