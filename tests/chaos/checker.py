"""Compares the log with the business rows, the outside world and the inputs that were accepted."""

from collections import Counter
from pathlib import Path

from django.contrib.auth.models import Group

from dispatch.models import Task, Wake
from dispatch.queue.index import reason_of
from ledger import events, log
from ledger.audit.verify import verify_task
from ledger.wakes import kind_of
from tests.chaos.app.agents import ANSWER


def traced(path, kind):
    lines = Path(path).read_text().splitlines() if Path(path).exists() else []
    return Counter(line.partition(" ")[2] for line in lines if line.startswith(f"{kind} "))


def is_in_doubt(state):
    """Parked on an external call of its own."""
    parked = [ask.call_id for ask in state.runtime.asks.values() if ask.kind == "parked"]
    calls = state.runtime.calls
    return bool(parked) and all(
        each in calls and calls[each].effect == "external" for each in parked
    )


def violations(accepted, trace):
    """`accepted` counts each task's accepted inputs by kind."""
    tasks = set(Task.objects.values_list("id", flat=True))
    found = [f"{task_id} is lost" for task_id in accepted.keys() - tasks]
    if (roots := Task.objects.filter(parent=None).count()) > len(accepted):
        found.append(f"{roots} tasks exist for {len(accepted)} starts")
    done = {"atomic": Counter(), "external": Counter()}
    for task_id in tasks:
        found += map(str, verify_task(task_id))
        found += _of_task(task_id, accepted.get(task_id, Counter()), done)

    rows = Counter(name.split()[0] for name in Group.objects.values_list("name", flat=True))
    for key in rows.keys() | done["atomic"].keys():
        if not rows[key] == done["atomic"][key] == 1:
            found.append(f"{key} has {rows[key]} rows for {done['atomic'][key]} results")
    calls = traced(trace, "external")
    found += [f"{key} was called {n} times" for key, n in calls.items() if n > 1]
    return found + [f"{key} has a result but never ran" for key in done["external"].keys() - calls]


def _of_task(task_id, accepted, done):
    state, found = log.load(task_id).state, []
    effects, woken, wake_ids, replies = {}, Counter(), [], 0
    for event in log.read(task_id):
        match payload := event.payload:
            case events.ToolCallStarted():
                effects[payload.call_id] = payload.effect
            case events.MessagesAppended([result]) if effects.get(result.call_id) in done:
                done[effects[result.call_id]][f"{task_id}-{result.call_id}"] += 1
            case events.TaskWoken():
                woken[kind_of(payload.wake_event)] += 1
                wake_ids += [payload.wake_id] if payload.wake_id else []
            case events.LLMRequestFinished():
                replies += 1
            case events.TaskCompleted() if not state.header.parent:
                done["atomic"][f"{task_id}-finish"] += 1

    queued = Counter(Wake.objects.filter(task=task_id).values_list("kind", flat=True))
    if len(wake_ids) != len(set(wake_ids)) or (queued and state.ended):
        found.append(f"{task_id} repeated a wake or left one undelivered")
    for kind in ("message", "signal", "decision"):
        if woken[kind] + queued[kind] != accepted[kind]:
            found.append(f"{task_id} accepted {accepted[kind]} of {kind} and has {woken[kind]}")
    expected = ("packed", 2) if state.header.parent else (ANSWER, 9)
    if (state.answer, replies) != expected and not is_in_doubt(state):
        where = f"{state.status} {reason_of(state)}"
        found.append(f"{task_id} is {where} with {state.answer!r} after {replies} replies")
    return found
