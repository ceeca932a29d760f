"""Handlers for the life of a tool call, and for asks."""

from ledger import events
from ledger.envelope import Envelope
from ledger.fold.accounts import absorb
from ledger.fold.table import handles
from ledger.state import State, Subtask
from ledger.wakes import AskDecided, ChildEnded


@handles(events.ToolCallStarted)
def _call_started(state: State, payload: events.ToolCallStarted, event: Envelope) -> None:
    call = state.runtime.calls[payload.call_id]
    if call.started_seq is None:
        state.governance.tool_calls += 1
    call.phase, call.effect, call.started_seq = "started", payload.effect, event.seq
    call.error = None
    state.runtime.calls_accepted = True


@handles(events.ToolAttemptFailed)
def _attempt_failed(state: State, payload: events.ToolAttemptFailed, event: Envelope) -> None:
    call = state.runtime.calls[payload.call_id]
    call.phase, call.error = "doubt", payload.error
    call.failures += 1


@handles(events.StepAttemptAbandoned)
def _abandoned(state: State, payload: events.StepAttemptAbandoned, event: Envelope) -> None:
    runtime = state.runtime
    runtime.request_seq = None
    runtime.crashes = payload.crashes
    for call_id in payload.call_ids or ():
        call = runtime.calls[call_id]
        call.phase = "doubt" if call.effect in ("external", "idempotent") else "ready"


@handles(events.ActionDenied)
def _denied(state: State, payload: events.ActionDenied, event: Envelope) -> None:
    state.governance.denials.append(payload.denial)
    if payload.denial.action == "finish":
        state.runtime.corrections += 1


@handles(events.WaitStarted)
def _wait_started(state: State, payload: events.WaitStarted, event: Envelope) -> None:
    call = state.runtime.calls[payload.call_id]
    call.phase, call.wait = "waiting", payload.wait


@handles(events.SubtaskSpawned)
def _spawned(state: State, payload: events.SubtaskSpawned, event: Envelope) -> None:
    call = state.runtime.calls[payload.call_id]
    call.children = call.children or {}
    call.children[payload.task_id] = None
    state.governance.subtasks[payload.task_id] = Subtask(payload.agent, "running", payload.share)


@handles(events.AskOpened)
def _ask_opened(state: State, payload: events.AskOpened, event: Envelope) -> None:
    ask = payload.ask
    state.runtime.asks[ask.id] = ask
    if ask.call_id:
        state.runtime.calls[ask.call_id].phase = "waiting" if ask.kind == "question" else "asking"
        state.runtime.calls_accepted = True


@handles(events.AskWithdrawn)
def _ask_withdrawn(state: State, payload: events.AskWithdrawn, event: Envelope) -> None:
    del state.runtime.asks[payload.ask_id]


def ask_decided(state: State, decision: AskDecided) -> None:
    runtime = state.runtime
    ask = runtime.asks.pop(decision.ask_id)
    if ask.call_id is None:
        if decision.outcome == "approved":
            earlier = runtime.approvals if runtime.approved == ask.arguments else ()
            runtime.approvals, runtime.approved = (*earlier, ask.authority), ask.arguments
        elif decision.outcome == "stop":
            runtime.ending = "budget_exhausted"
        elif decision.outcome == "failed":
            runtime.ending = "abandoned"
        return
    call = runtime.calls[ask.call_id]
    call.phase, call.failures = "ready", 0
    if decision.arguments is not None:
        # Earlier approvers agreed to other arguments.
        call.arguments, call.edited, call.approvals = decision.arguments, True, ()
    if decision.outcome == "approved":
        call.approvals += (ask.authority,)


def child_ended(state: State, result: ChildEnded) -> None:
    subtask = state.governance.subtasks[result.task_id]
    subtask.status, subtask.spend = result.status, result.spend
    absorb(state.governance, result.spend)
    for call in state.runtime.calls.values():
        if call.children and result.task_id in call.children:
            call.children[result.task_id] = result
