"""One line of plain text for each event."""

from collections.abc import Iterable

from ledger import events, wakes
from ledger.audit.entries import Unreadable
from ledger.envelope import Envelope
from ledger.messages import Message

_OUTCOMES = {
    "done": "Confirmed that it happened",
    "failed": "Marked it as failed",
    "retry": "Asked for another attempt",
    "extend": "Extended the budget",
    "stop": "Stopped the task",
    "expired": "Nobody decided in time",
}
_AWAITED = {"ask": "a decision", "message": "a message"}


def describe(event: Envelope) -> str:
    match payload := event.payload:
        case events.TaskCreated():
            return f"Started {payload.agent}: {payload.goal}"
        case events.AgentBound():
            return f"Agent definition {payload.definition[:12]}"
        case events.BudgetSet(budget):
            caps = [(name, getattr(budget, name)) for name in budget.__struct_fields__]
            return "Caps: " + ", ".join(f"{name} {cap}" for name, cap in caps if cap is not None)
        case events.MessagesAppended():
            return " · ".join(map(_message, payload.messages))
        case events.ContextPlanComposed():
            purpose = "a reply" if payload.summarise_before is None else "a summary"
            return f"Asked the model for {purpose}"
        case events.LLMRequestFinished():
            return _message(payload.message)
        case events.LLMRequestFailed():
            return f"{payload.model} failed ({payload.kind}): {payload.detail}"
        case events.ContextCompacted():
            return f"Summarised the messages before #{payload.keep_from}: {payload.summary}"
        case events.ToolCallStarted():
            return f"Started {event.tool} ({payload.effect}) with {payload.arguments}"
        case events.ToolAttemptFailed():
            return f"{event.tool} raised {payload.error}, and may have happened"
        case events.ActionDenied(denial):
            return f"{denial.by} refused {denial.tool or denial.action}: {denial.reason}"
        case events.AnswerRejected():
            return f"The answer was rejected: {payload.problem}"
        case events.AskOpened(ask):
            return f"Asked {ask.authority} ({ask.kind}): {ask.prompt}"
        case events.AskWithdrawn():
            return "Withdrawn before anyone decided"
        case events.WaitStarted(wait=wait):
            return f"Waits for {wait.on} {wait.signal or ''}".strip()
        case events.SubtaskSpawned():
            return f"Delegated to {payload.agent}"
        case events.TaskStatePatched(patch):
            names = [name for name in patch.__struct_fields__ if getattr(patch, name) is not None]
            return f"The Policy patched: {', '.join(names)}"
        case events.FileWritten(file):
            return f"Wrote the file {file.name}"
        case events.StepAttemptAbandoned():
            return "A worker was lost, and its unfinished work was abandoned"
        case events.TaskStopped(stop) | events.TaskFailed(stop):
            return f"{stop.code}: {stop.detail}"
        case events.TaskSuspended():
            kinds = dict.fromkeys(_AWAITED.get(w.partition(":")[0], w) for w in payload.waits)
            return f"Waits for {', '.join(kinds)}"
        case events.TaskWoken():
            return _wake(payload.wake_event)
        case events.TaskRewound():
            return f"Went back to before #{payload.to_seq}"
        case events.TaskForked():
            return f"Forked from task {payload.source} before its #{payload.source_seq}"
        case events.TaskSnapshot():
            return f"Saved the state ({payload.state_ref.size} bytes)"
        case events.TaskCompleted():
            return "Completed" if payload.answer is None else f"Completed: {payload.answer}"
        case events.TaskCancelled():
            return "Cancelled"
        case Unreadable():
            return f"Damaged: {payload.cause}"
    return "This version does not know the event's type"


def _wake(wake: wakes.WakeEvent) -> str:
    match wake:
        case wakes.AskDecided():
            outcome = _OUTCOMES.get(wake.outcome, wake.outcome.capitalize())
            if wake.arguments is not None:
                outcome += f", with the arguments changed to {wake.arguments}"
            return f"{outcome}: {wake.text}" if wake.text else outcome
        case wakes.MessageSent():
            return f"Sent a message: {wake.text}" if wake.text else "Sent a message"
        case wakes.SignalSent():
            return f"Sent the signal {wake.signal}"
        case wakes.TimerFired():
            return "A timer fired"
        case wakes.ChildEnded():
            return f"A child task ended as {wake.status}"
        case wakes.Rewind():
            return f"Asked to go back to before #{wake.to_seq}"
    return f"Asked to {wakes.kind_of(wake)}"


def names_in(log: Iterable[Envelope]) -> dict[str, str]:
    """Actors' names as one task's log recorded them, which outlive the users themselves."""
    names = {}
    for event in log:
        match event.payload:
            case events.TaskCreated(owner=str(owner), owner_name=str(name)):
                names[f"user:{owner}"] = name
            case events.TaskWoken(sender=str(name)):
                names[event.actor] = name
    return names


def _message(message: Message) -> str:
    parts = [message.text] if message.text else []
    parts += [f"calls {call.name} {call.arguments}" for call in message.calls or ()]
    parts += [f"attaches {file.name}" for file in message.files or ()]
    speaker: str = message.origin or message.role
    if mishap := message.failure or message.cut:
        speaker += f" ({mishap})"
    return f"{speaker}: {' · '.join(parts)}"
