"""A task's pages: its conversation, its timeline and one of its events."""

import hashlib
from typing import Any
from uuid import UUID

import msgspec
from django.http import HttpRequest, HttpResponse
from django.urls import reverse

from dispatch import clock
from dispatch.agents import registry
from dispatch.client import Client, NoetaError, NotFound
from dispatch.client.access import AUDIT
from dispatch.models import Task
from dispatch.web import conversation, folds, shell
from dispatch.web.forms import PositionForm, cleaned
from dispatch.web.overview import Overview, children_of
from dispatch.web.timeline import timeline
from ledger.errors import DamagedLog
from ledger.log import LAST_SEQ
from ledger.models import Stream
from ledger.state import State


@shell.view("GET")
def conversation_page(request: HttpRequest, client: Client, task_id: UUID) -> HttpResponse:
    return show_conversation(request, client, task_id)


def show_conversation(
    request: HttpRequest, client: Client, task_id: UUID, error: NoetaError | None = None
) -> HttpResponse:
    return _show(request, client, client.task(task_id), "conversation", error)


@shell.view("GET")
def timeline_page(request: HttpRequest, client: Client, task_id: UUID) -> HttpResponse:
    return _show(request, client, client.task(task_id), "timeline")


@shell.view("GET")
def event_page(request: HttpRequest, client: Client, task_id: UUID, seq: int) -> HttpResponse:
    task = client.task(task_id)
    found = client.events(task.id, seq - 1, 2) if 0 < seq < LAST_SEQ else []
    if not found or found[0].seq != seq:
        raise NotFound("There is no such event.")
    event = found[0]
    body = msgspec.json.encode(event.payload).decode()
    context = {
        "task": task,
        "event": event,
        "messages_in": conversation.messages_of(event),
        "payload": event.stored if body == "{}" else body,
        "has_next": len(found) > 1,
    }
    return shell.page(request, client, "event", context)


def _show(
    request: HttpRequest, client: Client, task: Task, tab: str, error: NoetaError | None = None
) -> HttpResponse:
    position, header = cleaned(PositionForm(request.GET)), shell.Header.of(client)
    stamp = _stamp(client, task, header)
    if request.GET.get("stamp") == stamp:
        return HttpResponse(status=204)
    context: dict[str, Any] = {"task": task, "tab": tab, "header": header, "stamp": stamp}
    try:
        with folds.state_of(task, reuse="stamp" in request.GET) as state:
            context |= _frame(client, task, state) | {"before": position["before"]}
            if tab == "timeline":
                now = state.updated_at if task.imported else clock.micros()
                context["timeline"] = timeline(client, task.id, state, now, position["before"])
            else:
                context |= _conversation(client, task.id, state, position)
            return shell.page(request, client, tab, context, error)
    except DamagedLog as damage:
        return shell.page(request, client, "damaged", context | {"damage": damage}, error)


def _frame(client: Client, task: Task, state: State) -> dict[str, Any]:
    steers = client.can_steer(task)
    return {
        "overview": Overview(client, task, state),
        "state": state,
        "log_url": _log_url(client, task),
        "can_steer": steers and not state.ended,
        "can_fork": steers and registry.get(task.agent) in client.agents(),
    }


def _log_url(client: Client, task: Task) -> str:
    audits = client.user.has_perm(AUDIT) and getattr(client.user, "is_staff", False)
    in_admin = audits and shell.url_of("admin:noeta_dispatch_task_change", task.id)
    return in_admin or reverse("noeta:event", args=[task.id, 1])


def _conversation(
    client: Client, task_id: str, state: State, position: dict[str, int | None]
) -> dict[str, Any]:
    after, before = position["after"], position["before"]
    added = None if after is None else conversation.since(client, task_id, state, after)
    return {
        "stretch": added or conversation.newest(client, task_id, state, before),
        "is_addition": added is not None,
        "settled": conversation.settled(state),
    }


def _stamp(client: Client, task: Task, header: shell.Header) -> str:
    """Changes whenever the page would, so that asking again costs no fold."""
    parts = (
        header,
        task.problem,
        clock.micros() // 60_000_000,
        list(Stream.objects.filter(pk=task.id).values_list("head_seq")),
        list(task.wakes.order_by("id").values_list("id", "held")),
        list(client.asks(task.id).values_list("id")),
        list(children_of(task).values_list("updated_at", "status", "problem")),
    )
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
