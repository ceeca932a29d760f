"""Who may do what."""

from typing import Any, Self

from django.db.models import Q, QuerySet

from dispatch.agents import Agent, registry
from dispatch.errors import Conflict, Forbidden, Invalid, NotFound
from dispatch.models import COST_PLACES, Ask, Task
from dispatch.queue.wakes import Sender
from ledger import db
from ledger.canonical import clean_text
from ledger.fields import parse_id

AUDIT = "noeta_ledger.audit_task"
SIGNAL = "noeta_dispatch.signal_task"

_SYSTEM = object()
_FIELDS = Task._meta.concrete_fields
_COLUMNS = [field.attname for field in _FIELDS]
_SELECT_TASK = f"SELECT {', '.join(_COLUMNS)} FROM noeta_task WHERE id = ?"


class Access:
    # None for `system()`.
    user: Any

    def __init__(self, user: Any) -> None:
        if user is _SYSTEM:
            self.user, self.sender = None, Sender("system")
        elif user is None or not (user.is_authenticated and user.is_active):
            raise Forbidden("Sign in first.", "not_authenticated")
        else:
            self.user, self.sender = user, Sender(f"user:{user.pk}", name_of(user))
        self._is_trusted = self.user is None or getattr(user, "is_superuser", False)

    @classmethod
    def system(cls) -> Self:
        """For trusted code. It makes no checks, and may name a task's owner."""
        return cls(_SYSTEM)

    def agents(self) -> list[Agent]:
        """The agents that this user may start."""
        return [agent for _, agent in sorted(registry.items()) if self._has(agent.permission)]

    def tasks(self) -> QuerySet[Task]:
        """The tasks that this user may see, newest first."""
        tasks = Task.objects.order_by("-id")
        return tasks if self._has(AUDIT) else tasks.filter(owner=self.user)

    def task(self, task_id: object) -> Task:
        """A task's index row. Another user's task is NotFound."""
        task = find_task(task_id)
        if not self._can_see(task):
            raise _no_such("task")
        return task

    def can_steer(self, task: Task) -> bool:
        return not task.imported and (self._is_trusted or self._owns(task))

    def can_decide(self, ask: Ask) -> bool:
        if self._is_trusted:
            return True
        if ask.authority == "owner":
            return self._owns(ask.task)
        return self._has(ask.authority) and not (ask.kind == "approval" and self._owns(ask.task))

    def _decidable(self) -> Q:
        """`can_decide` as a filter."""
        if self._is_trusted:
            return Q()
        own = Q(task__owner=self.user)
        permitted = Q(authority__in=sorted(self.user.get_all_permissions()))
        return (own & Q(authority="owner")) | (permitted & ~(own & Q(kind="approval")))

    def _has(self, permission: str) -> bool:
        return bool(self._is_trusted or self.user.has_perm(permission))

    def _owns(self, task: Task) -> bool:
        return self.user is not None and task.owner_id == self.user.pk

    def _can_see(self, task: Task) -> bool:
        return self._owns(task) or self._has(AUDIT)

    def _steerable(self, task_id: object) -> Task:
        task = self.task(task_id)
        if not (self._is_trusted or self._owns(task)):
            raise Forbidden("Only a task's owner may do that.")
        return _not_imported(task)

    def _signallable(self, task_id: object) -> Task:
        if self._has(SIGNAL):
            return _not_imported(find_task(task_id))
        self.task(task_id)
        raise Forbidden(f"Sending a signal needs the permission {SIGNAL}.")

    def _startable(self, agent: Agent | str) -> Agent:
        found = registry.get(agent.name if isinstance(agent, Agent) else str(agent))
        if found is None:
            names = ", ".join(each.name for each in self.agents()) or "none"
            raise Invalid(
                "agent", f"There is no such agent. You may start: {names}.", "unknown_agent"
            )
        if not self._has(found.permission):
            raise Forbidden(f"Starting {found.name} needs the permission {found.permission}.")
        return found

    def ask(self, ask_id: object) -> Ask:
        """An ask, open or closed, that this user may decide or whose task they may see."""
        try:
            ask = Ask.objects.select_related("task").get(pk=parse_id(ask_id))
        except (ValueError, Ask.DoesNotExist):
            raise _no_such("ask") from None
        if not (self.can_decide(ask) or self._can_see(ask.task)):
            raise _no_such("ask")
        return ask


def name_of(user: Any) -> str:
    return clean_text(str(user.get_username()))


def find_task(task_id: object) -> Task:
    """Every verb starts here, and the ORM would take longer to compile this than to run it."""
    try:
        (row,) = db.query(db.current(), _SELECT_TASK, (parse_id(task_id),))
    except ValueError:
        raise _no_such("task") from None
    values = [field.to_python(value) for field, value in zip(_FIELDS, row, strict=True)]
    task = Task.from_db(db.alias(), _COLUMNS, values)
    # SQLite keeps a decimal as a float.
    task.cost = round(task.cost, COST_PLACES)
    return task


def with_descendants(task: Task) -> list[str]:
    children: dict[str | None, list[str]] = {}
    for child, parent in Task.objects.filter(root=task.root_id).values_list("id", "parent_id"):
        children.setdefault(parent, []).append(child)
    found = [task.id]
    for task_id in found:
        found += children.get(task_id, [])
    return found


def _no_such(thing: str) -> NotFound:
    return NotFound(f"There is no such {thing}.")


def _not_imported(task: Task) -> Task:
    if task.imported:
        raise Conflict("An imported task is only a record.", "imported")
    return task
