"""Handlers for what is said, and for what the model is shown."""

import hashlib

from msgspec.structs import replace

from ledger import events
from ledger.envelope import Envelope
from ledger.fold.accounts import charge, usage_line
from ledger.fold.table import handles
from ledger.messages import Message
from ledger.state import OpenCall, RuntimeState, State
from ledger.values import Summary


def start_afresh(runtime: RuntimeState) -> None:
    """A person has spoken or resumed the task, so stops and limits start over."""
    runtime.steps = runtime.repeats = runtime.corrections = runtime.model_failures = 0
    runtime.stop = runtime.retry_at = runtime.last_calls = None


def _append(state: State, message: Message, seq: int) -> None:
    runtime = state.runtime
    runtime.messages.append(replace(message, seq=seq))
    runtime.request_seq = None
    runtime.approvals, runtime.approved = (), None
    if message.role == "tool":
        runtime.calls.pop(message.call_id or "", None)
        runtime.calls_accepted = True
        runtime.crashes = 0
        if message.whole:
            state.context.files[message.whole.name] = message.whole
    elif message.role == "assistant":
        _open_calls(runtime, message, seq)
    elif message.origin == "human":
        start_afresh(runtime)
        runtime.awaiting_message = False
        if not state.task.goal:
            state.task = replace(state.task, goal=message.text)
    for file in message.files or ():
        state.context.files[file.name] = replace(file, excerpt=None)


def _open_calls(runtime: RuntimeState, message: Message, seq: int) -> None:
    runtime.steps += 1
    runtime.crashes = 0
    signature = hashlib.sha256()
    for call in message.calls or ():
        runtime.calls[call.id] = OpenCall(call.id, call.name, call.arguments, seq, "ready", (), 0)
        signature.update(f"{call.name} {call.arguments}\n".encode())
    calls = signature.hexdigest() if message.calls else None
    runtime.repeats = runtime.repeats + 1 if calls and calls == runtime.last_calls else 1
    runtime.last_calls = calls
    runtime.calls_accepted = runtime.calls_by_policy = True


@handles(events.MessagesAppended)
def _messages_appended(state: State, payload: events.MessagesAppended, event: Envelope) -> None:
    for message in payload.messages:
        _append(state, message, event.seq)


@handles(events.ContextPlanComposed)
def _plan_composed(state: State, payload: events.ContextPlanComposed, event: Envelope) -> None:
    state.context.plan_ref = payload.plan_ref or state.context.plan_ref
    state.runtime.request_seq = event.seq


@handles(events.LLMRequestFinished)
def _request_finished(state: State, payload: events.LLMRequestFinished, event: Envelope) -> None:
    runtime, governance = state.runtime, state.governance
    _append(state, payload.message, event.seq)
    runtime.calls_accepted = runtime.calls_by_policy = False
    runtime.model_failures = 0
    runtime.last_usage = payload.usage
    if not payload.usage.estimated:
        runtime.last_input_tokens, runtime.last_input_seq = payload.usage.input_tokens, event.seq
    if payload.thinking:
        state.context.thinking[str(event.seq)] = payload.thinking
    governance.model = payload.model
    governance.replies += 1
    charge(governance, payload.usage, payload.cost, event.at)


@handles(events.LLMRequestFailed)
def _request_failed(state: State, payload: events.LLMRequestFailed, event: Envelope) -> None:
    runtime = state.runtime
    runtime.request_seq = None
    runtime.crashes = 0
    runtime.model_failures += 1
    runtime.retry_at = payload.retry_at
    if payload.kind == "context_overflow":
        runtime.overflowed = True
    state.governance.model = payload.model
    usage_line(state.governance, event.at).failures += 1
    if payload.usage:
        charge(state.governance, payload.usage, payload.cost, event.at)


@handles(events.ContextCompacted)
def _compacted(state: State, payload: events.ContextCompacted, event: Envelope) -> None:
    runtime, context, keep_from = state.runtime, state.context, payload.keep_from
    runtime.messages = [m for m in runtime.messages if (m.seq or 0) >= keep_from]
    runtime.request_seq = runtime.overflowed = None
    runtime.last_input_tokens = runtime.last_input_seq = None
    runtime.crashes = 0
    context.thinking = {at: turn for at, turn in context.thinking.items() if int(at) >= keep_from}
    context.summary = Summary(payload.summary, replace(state.task, active_content=()))
    if payload.usage:
        state.governance.model = payload.model
        charge(state.governance, payload.usage, payload.cost, event.at)


@handles(events.AnswerRejected)
def _answer_rejected(state: State, payload: events.AnswerRejected, event: Envelope) -> None:
    state.runtime.corrections += 1


@handles(events.TaskStatePatched)
def _state_patched(state: State, payload: events.TaskStatePatched, event: Envelope) -> None:
    task, patch, anchors = state.task, payload.patch, state.context.anchors
    activated = tuple(item for item in payload.content or () if item.name not in anchors)
    anchors.update((item.name, event.seq) for item in activated)
    state.task = replace(
        task,
        goal=task.goal if patch.goal is None else patch.goal,
        phase=task.phase if patch.phase is None else patch.phase,
        todos=task.todos if patch.todos is None else patch.todos,
        decisions=task.decisions + (patch.decisions or ()),
        active_content=task.active_content + activated,
    )


@handles(events.FileWritten)
def _file_written(state: State, payload: events.FileWritten, event: Envelope) -> None:
    state.context.files[payload.file.name] = payload.file


@handles(events.TaskRewound)
def _rewound(state: State, payload: events.TaskRewound, event: Envelope) -> None:
    runtime, context, baseline = state.runtime, state.context, payload.baseline
    start_afresh(runtime)
    runtime.messages = list(baseline.messages)
    runtime.awaiting_message = True
    runtime.last_input_tokens = runtime.last_input_seq = runtime.overflowed = None
    state.task = baseline.task
    state.answer = None
    context.summary = baseline.summary
    context.anchors = dict(baseline.anchors)
    context.thinking = dict(baseline.thinking)
    context.files = dict(baseline.files)
