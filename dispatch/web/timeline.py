"""Where a task's time and money went. Rewound stretches count, since they were paid for."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import accumulate, pairwise
from typing import NamedTuple

from dispatch.client import Client
from ledger import events, wakes
from ledger.envelope import Envelope
from ledger.state import State

PAGE_STEPS = 100
_READ_EVENTS = 1000
# In percent.
_THINNEST = 0.6
_KINDS = {"model": "Model", "tool": "Tool", "person": "People", "wait": "Wait"}
_WAITS = {"timer": "Timer", "signal": "Signal", "children": "Subtasks", "message": "Next message"}


@dataclass
class Step:
    kind: str
    name: str
    # The event that says most about it.
    seq: int
    start: int
    end: int | None = None
    note: str = ""
    failed: bool = False
    tokens: int = 0
    cost: Decimal = Decimal(0)
    unpriced: int = 0
    # Its bar's place among the steps shown, in percent.
    left: float = 0
    width: float = 0

    @property
    def micros(self) -> int:
        return max((self.end or self.start) - self.start, 0)


@dataclass
class Total:
    kind: str
    name: str
    count: int = 0
    micros: int = 0
    tokens: int = 0
    cost: Decimal = Decimal(0)
    unpriced: int = 0
    width: float = 0

    @property
    def label(self) -> str:
        return _KINDS[self.kind]


class Timeline(NamedTuple):
    totals: list[Total]
    steps: list[Step]
    # The number of the first step shown, counted from 0.
    first: int
    is_newest: bool
    is_shortened: bool


def timeline(client: Client, task_id: str, state: State, now: int, before: int | None) -> Timeline:
    steps = _Reader().read(_log(client, task_id, state.seq))
    for step in steps:
        if step.end is None:
            step.end, step.note = now, "so far"
    end = min(before or len(steps), len(steps))
    first = max(end - PAGE_STEPS, 0)
    shown = steps[first:end]
    return Timeline(_totals(steps), shown, first, end == len(steps), _place(shown))


def _place(steps: Sequence[Step]) -> bool:
    """Lays the bars out, and says if a wait was shortened. To scale, it would hide all the work."""
    moments = sorted({at for step in steps for at in (step.start, step.start + step.micros)})
    gaps = [later - earlier for earlier, later in pairwise(moments)]
    work = max((step.micros for step in steps if step.kind in ("model", "tool")), default=0)
    drawn = [min(gap, 2 * work) for gap in gaps] if work else gaps
    span = sum(drawn) or 1
    ends = accumulate(drawn, initial=0)
    percent = {at: 100 * end / span for at, end in zip(moments, ends, strict=False)}
    for step in steps:
        step.width = max(percent[step.start + step.micros] - percent[step.start], _THINNEST)
        step.left = min(percent[step.start], 100 - step.width)
    return drawn != gaps


def _log(client: Client, task_id: str, last: int) -> Iterator[Envelope]:
    for after in range(0, last, _READ_EVENTS):
        yield from client.events(task_id, after, min(_READ_EVENTS, last - after))


def _totals(steps: Iterable[Step]) -> list[Total]:
    totals: dict[tuple[str, str], Total] = {}
    for step in steps:
        total = totals.setdefault((step.kind, step.name), Total(step.kind, step.name))
        total.count += 1
        total.micros += step.micros
        total.tokens += step.tokens
        total.cost += step.cost
        total.unpriced += step.unpriced
    ranked = sorted(totals.values(), key=lambda total: -total.micros)
    for total in ranked:
        total.width = max(100 * total.micros / (ranked[0].micros or 1), _THINNEST)
    return ranked


@dataclass
class _Reader:
    steps: list[Step] = field(default_factory=list)
    # By call id or ask id, or "model", "worker" or "rest".
    running: dict[str, Step] = field(default_factory=dict)

    def read(self, log: Iterable[Envelope]) -> list[Step]:
        for event in log:
            self._take(event)
        # A conversation that rests after its last answer is not spending time.
        resting = self.running.get("rest")
        return [step for step in self.steps if not (step is resting and step.note == "idle")]

    def _begin(self, key: str, kind: str, name: str, event: Envelope, note: str = "") -> None:
        self._end(key, event, "abandoned", failed=True)
        self.running[key] = Step(kind, name, event.seq, event.at, note=note)
        self.steps.append(self.running[key])

    def _end(self, key: str, event: Envelope, note: str = "", failed: bool = False) -> Step | None:
        if step := self.running.pop(key, None):
            step.end, step.seq, step.note, step.failed = event.at, event.seq, note, failed
        return step

    def _take(self, event: Envelope) -> None:
        match payload := event.payload:
            case events.TaskCreated():
                self._begin("worker", "wait", "For a worker", event)
            case events.AgentBound() | events.TaskForked() | events.TaskStopped():
                self._end("worker", event)
                self._end("model", event, "stopped", failed=True)
            case events.ContextPlanComposed():
                self._begin("model", "model", "Model call", event)
            case events.LLMRequestFinished() | events.LLMRequestFailed():
                self._end_request(event, payload)
            case events.ContextCompacted():
                self._end_request(event, payload)
            case events.ToolCallStarted(call_id, effect) if effect != "engine":
                self._begin(call_id, "tool", event.tool or "tool", event)
            case events.WaitStarted(call_id, wait):
                self._begin(call_id, "wait", _WAITS[wait.on], event)
            case events.MessagesAppended(messages):
                for result in messages:
                    self._end(
                        result.call_id or "", event, result.failure or "", bool(result.failure)
                    )
            case events.ToolAttemptFailed(call_id, error):
                self._end(call_id, event, error, failed=True)
            case events.StepAttemptAbandoned():
                for key in ("model", *(payload.call_ids or ())):
                    self._end(key, event, "worker lost", failed=True)
            case events.AskOpened(ask):
                name = ask.kind.capitalize() + (
                    f": {ask.tool}" if ask.arguments and ask.tool else ""
                )
                self._begin(ask.id, "person", name, event)
            case events.AskWithdrawn(ask_id):
                self._end(ask_id, event, "withdrawn")
            case events.TaskSuspended(("message",), until):
                name = "Before a retry" if until else _WAITS["message"]
                self._begin(
                    "rest", "wait" if until else "person", name, event, "" if until else "idle"
                )
            case events.TaskWoken(wake):
                self._end("rest", event)
                self._end("model", event, "overtaken")
                if isinstance(wake, wakes.AskDecided):
                    by = f" by {payload.sender}" if payload.sender else ""
                    self._end(wake.ask_id, event, wake.outcome + by)
            case events.TaskCompleted() | events.TaskFailed() | events.TaskCancelled():
                for key in list(self.running):
                    self._end(key, event)

    def _end_request(
        self,
        event: Envelope,
        reply: events.LLMRequestFinished | events.LLMRequestFailed | events.ContextCompacted,
    ) -> None:
        failed = isinstance(reply, events.LLMRequestFailed)
        note = "summary" if isinstance(reply, events.ContextCompacted) else ""
        if step := self._end("model", event, getattr(reply, "kind", note), failed):
            step.name = reply.model or step.name
            if reply.usage:
                step.tokens = reply.usage.input_tokens + reply.usage.output_tokens
                step.cost, step.unpriced = reply.cost or Decimal(0), int(reply.cost is None)
