"""The routes for agents and tasks."""

import threading

from django.urls import reverse

from dispatch.api import shapes
from dispatch.api.base import ApiView, IdempotencyKey, operation
from dispatch.api.paging import message_events, page
from dispatch.api.parsing import Uploads
from dispatch.api.shapes import Accepted, Page, TaskDetail, TaskSummary
from dispatch.errors import Invalid, NoWorker, WaitTimeout
from ledger.errors import DamagedLog
from ledger.log import LAST_SEQ
from ledger.messages import Message
from ledger.state import State
from ledger.transcript import transcript

# Each wait holds a thread and a connection. Past this many, a process answers at once.
_waiting = threading.BoundedSemaphore(8)
_STEERING = (403, 404, 409)


class Agents(ApiView):
    @operation("list_agents")
    def get(self) -> Page[shapes.AgentSummary]:
        """The agents that you may start."""
        agents = self.client.agents()
        return Page([shapes.AgentSummary(a.name, str(a.description)) for a in agents], None)


class Creating(ApiView):
    def created(self, task_id: str) -> TaskSummary:
        match = self.request.resolver_match
        assert match
        self.headers["Location"] = reverse(f"{match.namespace}:api-task", args=[task_id])
        return TaskSummary.of(self.client.task(task_id))


class Tasks(Creating):
    @operation("list_tasks")
    def get(self, query: shapes.TaskFilter) -> Page[TaskSummary]:
        """The tasks that you may see, newest first."""
        tasks = self.client.tasks().select_related("owner")
        if query.after:
            tasks = tasks.filter(id__lt=query.after)
        if query.status:
            tasks = tasks.filter(status=query.status)
        if query.agent:
            tasks = tasks.none() if "\0" in query.agent else tasks.filter(agent=query.agent)
        rows = list(tasks[: query.limit + 1])
        return page(self.request, rows, query.limit, "id", lambda p: list(map(TaskSummary.of, p)))

    @operation("start_task", 201, (403, 409))
    def post(self, body: shapes.Start, files: Uploads, key: IdempotencyKey | None) -> TaskSummary:
        """Start a task. A job ends with its answer; a conversation awaits the next message."""
        client = self.client
        return self.created(
            client.start(body.agent, body.goal, body.conversation, files=files, key=key)
        )


class Task(ApiView):
    @operation("get_task", fails=[404])
    def get(self, task_id: str) -> TaskDetail:
        """A task with its latest answer."""
        # The row is read first, so that a completed task is never shown without its answer.
        task = self.client.task(task_id)
        try:
            state = self.client.state(task_id)
        except DamagedLog as damage:
            task.problem = f"The log is damaged. {damage}"
            return TaskDetail.of(task, None, None)
        return TaskDetail.of(task, state.answer, state.failure or state.runtime.stop)


class TaskState(ApiView):
    @operation("get_state", fails=[404, 409])
    def get(self, task_id: str, query: shapes.StateQuery) -> State:
        """The fold of the task's log."""
        if query.wait and query.at:
            raise Invalid("wait", "Give at or wait, not both.")
        if query.wait and _waiting.acquire(blocking=False):
            try:
                return self.client.wait(task_id, query.wait)
            except WaitTimeout as late:
                if isinstance(late, NoWorker):
                    raise
            finally:
                _waiting.release()
        return self.client.state(task_id, query.at or None)


class Events(ApiView):
    @operation("list_events", fails=[404])
    def get(self, task_id: str, query: shapes.ByNumber) -> Page[shapes.Event]:
        """The task's log, oldest first. The cursor is a seq."""
        events = self.client.events(task_id, query.after, query.limit + 1)
        return page(
            self.request,
            events,
            query.limit,
            "seq",
            lambda shown: [shapes.Event(**event.as_json()) for event in shown],
        )


class Messages(ApiView):
    @operation("list_messages", fails=[404])
    def get(self, task_id: str, query: shapes.ByNumber) -> Page[Message]:
        """The conversation, oldest first, without what was rewound. The cursor is a seq."""
        after = min(query.after, LAST_SEQ - 1)
        events = message_events(self.client.task(task_id).id, after, query.limit + 1)
        return page(self.request, events, query.limit, "seq", transcript)

    @operation("send_message", 202, _STEERING)
    def post(
        self, task_id: str, body: shapes.Send, files: Uploads, key: IdempotencyKey | None
    ) -> Accepted:
        """Add a user message. While the task is busy, it is queued."""
        self.client.send(task_id, body.text, files, key)
        return Accepted()


class Queued(ApiView):
    @operation("list_queued", fails=[404])
    def get(self, task_id: str, query: shapes.ByNumber) -> Page[shapes.QueuedInput]:
        """Messages and signals not yet in the log. On an ended task they are undelivered."""
        wakes = [wake for wake in self.client.queued(task_id) if wake.id > query.after]
        return page(
            self.request,
            wakes,
            query.limit,
            "id",
            lambda shown: [
                shapes.QueuedInput(w.id, w.sender or None, w.created_at, w.event) for w in shown
            ],
        )


class Content(ApiView):
    @operation("get_content", fails=[404])
    def get(self, task_id: str, hash: str) -> bytes:
        """Download a file or a large payload of this task by its SHA-256."""
        return self.client.content(task_id, hash)


class Signals(ApiView):
    @operation("send_signal", 202, _STEERING)
    def post(self, task_id: str, body: shapes.Signal, key: IdempotencyKey | None) -> Accepted:
        """Deliver an outside event. One that comes before its wait is kept for it."""
        self.client.signal(task_id, body.kind, body.payload, key)
        return Accepted()


class Interrupt(ApiView):
    @operation("interrupt_task", 202, _STEERING)
    def post(self, task_id: str) -> Accepted:
        """Stop the current work. A message or a resume carries on."""
        self.client.interrupt(task_id)
        return Accepted()


class Cancel(ApiView):
    @operation("cancel_task", 202, _STEERING)
    def post(self, task_id: str) -> Accepted:
        """End the task and all of its children."""
        self.client.cancel(task_id)
        return Accepted()


class Resume(ApiView):
    @operation("resume_task", 202, _STEERING)
    def post(self, task_id: str) -> shapes.Resumed:
        """Carry on after a stop or an interrupt."""
        return shapes.Resumed(self.client.resume(task_id))


class Rewind(ApiView):
    @operation("rewind_task", 202, _STEERING)
    def post(self, task_id: str, body: shapes.ReturnPoint) -> Accepted:
        """Go back to just before a user message, and await another."""
        self.client.rewind(task_id, body.seq)
        return Accepted()


class Fork(Creating):
    @operation("fork_task", 201, _STEERING)
    def post(self, task_id: str, body: shapes.ReturnPoint) -> TaskSummary:
        """Make a new task with the conversation before a user message."""
        return self.created(self.client.fork(task_id, body.seq))
