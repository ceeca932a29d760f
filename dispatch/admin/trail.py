"""The parts of a task's audit page."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from django.apps import apps
from django.contrib.admin import AdminSite
from django.contrib.admin.exceptions import NotRegistered
from django.contrib.admin.utils import quote
from django.http import HttpRequest
from django.urls import NoReverseMatch, reverse

from dispatch.admin.base import number
from dispatch.models import Task, Wake
from ledger import events
from ledger.audit import entries, story
from ledger.audit.verify import Fault, verify_task
from ledger.audit.wording import names_in
from ledger.models import Stream
from ledger.values import Subject

EVENTS_PER_PAGE = 100
STORIES_PER_PAGE = 10
# A longer log is verified by a request of its own, so that the page need not wait.
VERIFY_INLINE = 1000
_TREE_SIZE = 100


class Verdict(NamedTuple):
    stream: Stream | None
    faults: list[Fault]


def verdict(task_id: str, stream: Stream | None) -> Verdict:
    return Verdict(stream, verify_task(task_id))


def audit_page(
    request: HttpRequest, site: AdminSite, task_id: str, task: Task | None, stream: Stream | None
) -> dict[str, Any]:
    """The header comes from the log, since no hash covers the task's index row."""
    log = entries.of_task(task_id)
    opening = entries.read(log.filter(seq=1))
    header = next((e.payload for e in opening if isinstance(e.payload, events.TaskCreated)), None)
    after, acted, decided = (number(request, name) or 0 for name in ("after", "acted", "decided"))
    timeline = entries.read(log.filter(seq__gt=after)[:EVENTS_PER_PAGE])
    actions, more_actions = story.actions(task_id, acted, STORIES_PER_PAGE)
    decisions, more_decisions = story.decisions(task_id, decided, STORIES_PER_PAGE)
    stretches = entries.stretches(task_id, min(after, acted, decided))
    last = log.values_list("seq", flat=True).last() or 0
    checked = verdict(task_id, stream) if last <= VERIFY_INLINE or not stream else None
    is_local = not (stream and stream.imported_at)
    return {
        "title": f"Audit of a task: {header.agent}" if header else "Audit of a task",
        "task": task,
        "stream": stream,
        "header": header,
        "created": opening[0] if opening else None,
        "subject_url": header and is_local and _subject_url(request, site, header.subject),
        "names": names_in([*opening, *timeline]),
        "verdict": checked,
        "faulty": {fault.seq for fault in checked.faults} if checked else (),
        "stretches": stretches,
        "fork": entries.first(log.filter(type="TaskForked")),
        "actions": actions,
        "more_actions": more_actions,
        "decisions": decisions,
        "more_decisions": more_decisions,
        "tree": task and list(_tree(task)),
        "has_wakes": Wake.objects.filter(task=task_id).exists(),
        "timeline": timeline,
        "last": last,
        "after": after,
        "earlier": max(after - EVENTS_PER_PAGE, 0),
        "later": timeline[-1].seq if timeline and timeline[-1].seq < last else None,
        "latest": max(last - EVENTS_PER_PAGE, 0),
    }


def _tree(task: Task) -> Iterator[tuple[int, Task]]:
    """Each task with its depth, parents first. A large tree is cut to its oldest tasks."""
    members = Task.objects.filter(root=task.root_id).order_by("id")[:_TREE_SIZE]
    children: dict[str | None, list[Task]] = {}
    for member in members:
        children.setdefault(member.parent_id, []).append(member)
    pending = [(0, member) for member in children.get(None, [])]
    while pending:
        depth, member = pending.pop()
        yield depth, member
        pending += [(depth + 1, child) for child in reversed(children.get(member.id, []))]


def _subject_url(request: HttpRequest, site: AdminSite, subject: Subject | None) -> str | None:
    if subject is None:
        return None
    try:
        page = site.get_model_admin(apps.get_model(subject.model))
        name = f"admin:{page.opts.app_label}_{page.opts.model_name}_change"
        url = reverse(name, args=[quote(subject.pk)], current_app=site.name)
    except (LookupError, ValueError, NotRegistered, NoReverseMatch):
        return None
    return url if page.has_view_permission(request) else None
