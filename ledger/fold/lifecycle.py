"""Handlers for a task's start, suspensions, wakes and end."""

from msgspec.structs import replace

from ledger import events, wakes
from ledger.envelope import Envelope
from ledger.fold.accounts import absorb, usage_line
from ledger.fold.calls import ask_decided, child_ended
from ledger.fold.conversation import start_afresh
from ledger.fold.table import handles
from ledger.state import State
from ledger.values import Status

# A task that waits this long between the same calls is polling, not spinning.
_PAUSE_MICROS = 500_000


def _move(state: State, status: Status, event: Envelope) -> None:
    state.status = status
    state.runtime.last_transition = event.type


@handles(events.TaskCreated)
def _created(state: State, payload: events.TaskCreated, event: Envelope) -> None:
    state.header = payload
    state.created_at = event.at
    if payload.parent:
        # Other tasks take their goal from the first thing that a person says.
        state.task = replace(state.task, goal=payload.goal)
    _move(state, "pending", event)


@handles(events.AgentBound)
def _agent_bound(state: State, payload: events.AgentBound, event: Envelope) -> None:
    state.governance.definition = payload.definition
    _move(state, "running", event)


@handles(events.BudgetSet)
def _budget_set(state: State, payload: events.BudgetSet, event: Envelope) -> None:
    governance = state.governance
    governance.budget = payload.budget
    governance.first_budget = governance.first_budget or payload.budget


@handles(events.TaskStopped)
def _stopped(state: State, payload: events.TaskStopped, event: Envelope) -> None:
    runtime = state.runtime
    runtime.stop = payload.stop
    runtime.request_seq = runtime.retry_at = None


@handles(events.TaskSuspended)
def _suspended(state: State, payload: events.TaskSuspended, event: Envelope) -> None:
    runtime = state.runtime
    # This event commits with the release that deletes those wakes.
    runtime.recorded_wakes = []
    runtime.crashes = 0
    if payload.answered:
        runtime.awaiting_message = True
        state.answer = runtime.messages[-1].text if payload.answer is None else payload.answer
    # A conversation that rests between messages is not being kept waiting.
    runtime.suspended_at = None if runtime.awaiting_message else event.at
    _move(state, "suspended", event)


@handles(events.TaskWoken)
def _woken(state: State, payload: events.TaskWoken, event: Envelope) -> None:
    runtime = state.runtime
    if payload.wake_id is not None:
        runtime.recorded_wakes.append(payload.wake_id)
    waited = 0
    if runtime.suspended_at is not None:
        waited = max(event.at - runtime.suspended_at, 0)
        usage_line(state.governance, event.at).waited_micros += waited
        runtime.suspended_at = None
    _move(state, "running", event)
    match wake := payload.wake_event:
        case wakes.AskDecided():
            ask_decided(state, wake)
            if wake.outcome == "answered":
                runtime.steps, runtime.last_calls = 0, None
        case wakes.SignalSent():
            # News from outside, so making the same calls again is no sign of being stuck.
            runtime.steps, runtime.last_calls = 0, None
        case wakes.ChildEnded():
            child_ended(state, wake)
        case wakes.TimerFired(call_id=None):
            runtime.retry_at = None
        case wakes.TimerFired() if waited >= _PAUSE_MICROS:
            runtime.last_calls = None
        case wakes.Resume():
            start_afresh(runtime)
        case wakes.Cancel():
            # A second cancel ends the task even if its on_finish hook keeps failing.
            runtime.ending = "forced" if runtime.stop and runtime.ending else "cancelled"
            runtime.stop = None


@handles(events.TaskForked)
def _forked(state: State, payload: events.TaskForked, event: Envelope) -> None:
    start_afresh(state.runtime)
    state.runtime.awaiting_message = True
    state.governance.forked_from = payload.source
    state.governance.replies = payload.replies
    absorb(state.governance, payload.spend)


@handles(events.TaskSnapshot)
def _snapshot(state: State, payload: events.TaskSnapshot, event: Envelope) -> None:
    state.snapshot_seq, state.snapshot_size = event.seq, payload.state_ref.size


def _end(state: State, status: Status, event: Envelope) -> None:
    state.runtime.recorded_wakes = []
    state.runtime.stop = state.runtime.retry_at = None
    _move(state, status, event)


@handles(events.TaskCompleted)
def _completed(state: State, payload: events.TaskCompleted, event: Envelope) -> None:
    state.answer = payload.answer
    _end(state, "completed", event)


@handles(events.TaskFailed)
def _failed(state: State, payload: events.TaskFailed, event: Envelope) -> None:
    state.failure = payload.stop
    usage_line(state.governance, event.at).failures += 1
    _end(state, "failed", event)


@handles(events.TaskCancelled)
def _cancelled(state: State, payload: events.TaskCancelled, event: Envelope) -> None:
    _end(state, "cancelled", event)
