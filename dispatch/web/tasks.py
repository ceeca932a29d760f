"""The task list and its start form."""

from collections.abc import Sequence
from typing import Any

from django.contrib.auth import get_user_model
from django.db.models import Model, QuerySet
from django.http import HttpRequest, HttpResponse
from django.urls import reverse

from dispatch.agents import START_PERMISSION, registry
from dispatch.client import Client, NoetaError
from dispatch.client.access import AUDIT, name_of
from dispatch.models import Task
from dispatch.web import shell
from dispatch.web.forms import CursorForm, FilterForm, cleaned, key_of, typed

PAGE_TASKS = 30


@shell.view("GET", "POST")
def task_list(request: HttpRequest, client: Client) -> HttpResponse:
    if request.method != "POST":
        return _show(request, client)
    try:
        task_id = client.start(
            request.POST.get("agent", ""),
            typed(request, "goal"),
            conversation="conversation" in request.POST,
            files=request.FILES.getlist("files"),
            key=key_of(request),
        )
    except NoetaError as error:
        return _show(request, client, error)
    return shell.done(request, reverse("noeta:task", args=[task_id]))


def _show(request: HttpRequest, client: Client, error: NoetaError | None = None) -> HttpResponse:
    filters = FilterForm(request.GET)
    filtered = any(value not in ("", None) for value in cleaned(filters).values())
    # Subtasks are listed under their parents, but a search finds them too.
    tasks = _matching(client, filters) if filtered else client.tasks().filter(parent=None)
    if cursor := cleaned(CursorForm(request.GET))["cursor"]:
        tasks = tasks.filter(id__lt=cursor)
    found = list(tasks[: PAGE_TASKS + 1])
    rows, agents = found[:PAGE_TASKS], client.agents()
    sees_others = client.user.has_perm(AUDIT)
    owners = owner_names(rows) if sees_others else {}
    names = [agent.name for agent in agents]
    context = {
        "rows": [(task, owners.get(task.owner_id)) for task in rows],
        "older": rows[-1].id if len(found) > PAGE_TASKS else None,
        "cursor": cursor,
        "query": request.GET,
        "filters": filters,
        "filtered": filtered,
        "sees_others": sees_others,
        "agents": agents,
        "chosen": next(
            (name for name in (request.POST.get("agent"), *names) if name in names), None
        ),
        "agent_names": sorted(
            {*(registry if sees_others else names), *(task.agent for task in rows)}
            | {filters.cleaned_data["agent"]} - {""}
        ),
        "any_agent": bool(registry),
        "start_permission": START_PERMISSION,
    }
    return shell.page(request, client, "tasks", context, error)


def _matching(client: Client, filters: FilterForm) -> QuerySet[Task]:
    tasks = client.tasks().filter(filters.condition())
    if name := filters.cleaned_data["owner"]:
        users = get_user_model()
        named = users._default_manager.filter(**{f"{users.USERNAME_FIELD}__iexact": name})
        return tasks.filter(owner__in=list(named.values_list("pk", flat=True)))
    return tasks


def owner_names(tasks: Sequence[Task]) -> dict[Any, str]:
    users: dict[Any, Model] = get_user_model()._default_manager.in_bulk(  # type: ignore[assignment]
        {task.owner_id for task in tasks} - {None}
    )
    return {pk: name_of(user) for pk, user in users.items()}
