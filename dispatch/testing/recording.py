"""A recorded task, sorted into what a replay feeds in and what it expects back."""

from collections import deque
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from msgspec.structs import replace

from dispatch.queue.wakes import Sender
from ledger import events
from ledger.audit.exportfile import ExportedTask
from ledger.canonical import restore
from ledger.envelope import Envelope
from ledger.fold import apply
from ledger.messages import Message
from ledger.request import Composer, Plan, Request, ToolSchema, compose_summary
from ledger.state import genesis
from ledger.values import Ask
from ledger.wakes import MessageSent, WakeEvent

Outcome = events.LLMRequestFinished | events.LLMRequestFailed | events.ContextCompacted
# A worker's first event is one of these. What comes before was written with the task.
_WORKERS = ("AgentBound", "TaskWoken", "TaskStopped", "StepAttemptAbandoned")


class Trace:
    """Ids and seqs differ between two runs. The order in which they came up does not."""

    def __init__(self) -> None:
        self.seq = 0
        # How many messages, summaries and failed model calls there have been.
        self.progress = 0
        self.calls: list[str] = []
        self.children: list[str] = []
        self.message_seqs: list[int] = []

    def follow(self, event: Envelope) -> None:
        if event.seq <= self.seq:
            return
        self.seq, payload = event.seq, event.payload
        for message in _messages(payload):
            self.progress += 1
            self.message_seqs.append(event.seq)
            self.calls += [call.id for call in message.calls or ()]
        if isinstance(payload, events.LLMRequestFailed | events.ContextCompacted):
            self.progress += 1
        elif isinstance(payload, events.SubtaskSpawned):
            self.children.append(payload.task_id)


class Input(NamedTuple):
    wake: WakeEvent
    sender: Sender
    progress: int
    # It came while the task was suspended, as against in the middle of its work.
    ended_a_wait: bool


class Exchange(NamedTuple):
    seq: int
    request: Request
    outcome: Outcome


class Recording:
    def __init__(self, task: ExportedTask) -> None:
        self.task = task
        self.opening = list(takewhile(lambda event: event.type not in _WORKERS, task.events))
        self.trace = Trace()
        self.inputs: deque[Input] = deque()
        self.asks: dict[str, Ask] = {}
        # By call id: the tool and arguments that ran, and the result.
        self.starts: dict[str, tuple[str | None, str]] = {}
        self.results: dict[str, Message] = {}
        # By the progress at which they were recalled.
        self.memories: dict[int, list[str]] = {}
        self.tools: dict[str, ToolSchema] = {}
        self._recalled_at = 0
        for index, event in enumerate(task.events):
            self._note(event, index)
            self.trace.follow(event)

    @property
    def is_at_rest(self) -> bool:
        """It ends with an answer, so nothing more was to be asked of the model."""
        state = self.task.state
        return state.status == "completed" or (
            state.runtime.awaiting_message and state.status == "suspended"
        )

    def _note(self, event: Envelope, index: int) -> None:
        progress = self.trace.progress
        match payload := event.payload:
            case events.TaskWoken(wake_event=wake):
                if isinstance(wake, MessageSent):
                    (said,) = _messages(self.task.events[index + 1].payload)
                    wake = replace(wake, text=said.text, files=said.files)
                waited = self.task.events[index - 1].type == "TaskSuspended"
                sender = Sender(event.actor, payload.sender or "")
                self.inputs.append(Input(wake, sender, progress, waited))
            case events.AskOpened(ask=ask):
                self.asks[ask.id] = ask
            case events.ToolCallStarted():
                self.starts[payload.call_id] = (event.tool, payload.arguments)
            case events.ContextPlanComposed(plan_ref=ref) if ref:
                plan = restore(self.task.blobs[ref.hash], Plan)
                self.tools.update((tool.name, tool) for tool in plan.tools)
        for message in _messages(payload):
            if message.origin == "memory":
                self.memories.setdefault(self._recalled_at, []).append(message.text)
            else:
                self._recalled_at = progress + 1
            if message.call_id:
                self.results[message.call_id] = message

    def exchanges(self) -> Iterator[Exchange]:
        """Each request that got a reply or an error, rebuilt from the log."""
        state, composer, asked = genesis(), None, None
        for event in self.task.events:
            apply(state, event)
            payload = event.payload
            if isinstance(payload, events.ContextPlanComposed):
                assert state.context.plan_ref
                plan = restore(self.task.blobs[state.context.plan_ref.hash], Plan)
                if payload.summarise_before is not None:
                    asked = event.seq, compose_summary(plan, state, payload.summarise_before)[0]
                    continue
                if composer is None or composer.plan != plan or not composer.follows(state):
                    composer = Composer(plan, state)
                asked = event.seq, composer.compose()[0]
            elif isinstance(payload, Outcome) and asked:
                yield Exchange(*asked, payload)


def _messages(payload: events.Payload) -> tuple[Message, ...]:
    if isinstance(payload, events.LLMRequestFinished):
        return (payload.message,)
    return payload.messages if isinstance(payload, events.MessagesAppended) else ()
