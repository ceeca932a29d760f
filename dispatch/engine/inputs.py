"""Recording wakes. A wake and all that follows from it go in one commit."""

from dispatch import clock
from dispatch.encoding import to_json
from dispatch.engine import budget, builtins, calls, history, vetting
from dispatch.engine.core import Engine
from dispatch.queue.wakes import Delivery, Sender
from ledger import events, wakes
from ledger.canonical import from_micros
from ledger.errors import LedgerError
from ledger.state import OpenCall
from ledger.values import Ask, Denial, Stop

_CLOCK = Sender("clock")


class NewerVersion(LedgerError):
    """The task has an event or an input that this version cannot read."""


def deliver(engine: Engine) -> None:
    """Record each wake that the task can take, then each deadline that has passed."""
    while True:
        if (delivery := engine.next_delivery()) and not _is_late(engine, delivery):
            _take(engine, delivery)
            if engine.state.runtime.ending and not engine.state.runtime.stop:
                return
        elif not _fire_deadline(engine):
            return


def _is_late(engine: Engine, delivery: Delivery) -> bool:
    """A signal sent after its wait's deadline loses to it, even if no worker ran in between."""
    if not isinstance(wake := delivery.event, wakes.SignalSent):
        return False
    wait = _waiting_for(engine, wake.signal).wait
    sent = from_micros(min(delivery.sent_at, clock.micros()))
    return bool(wait and wait.deadline and wait.deadline <= sent)


def _waiting_for(engine: Engine, signal: str) -> OpenCall:
    calls = engine.state.runtime.calls.values()
    return next(call for call in calls if call.wait and call.wait.signal == signal)


def _take(engine: Engine, delivery: Delivery) -> None:
    wake, runtime, sender = delivery.event, engine.state.runtime, delivery.sender
    if wake is None:
        raise NewerVersion
    rewind = history.prepare_rewind(engine, wake.to_seq) if isinstance(wake, wakes.Rewind) else None
    ask = runtime.asks[wake.ask_id] if isinstance(wake, wakes.AskDecided) else None
    engine.hold.consume(delivery)
    if isinstance(wake, wakes.Cancel) and runtime.ending and sender.is_task:
        # A parent repeats the cancel that the Client sent. Only a person's second one forces.
        return
    seq = engine.note_woken(wake, delivery.id, sender)
    match wake:
        case wakes.MessageSent(text, files):
            journal = engine.hold.journal
            engine.append_user_message(journal, text or "", "human", files, sender.actor, seq)
        case wakes.AskDecided() if ask:
            _apply_decision(engine, ask, wake, sender, seq)
        case wakes.SignalSent(signal, payload):
            call = _waiting_for(engine, signal)
            engine.close_call(call, to_json({"signal": signal, "payload": payload}))
        case wakes.ChildEnded():
            for call in list(runtime.calls.values()):
                if call.children and all(call.children.values()):
                    builtins.close_delegation(engine, call)
        case wakes.Rewind() if rewind and not runtime.ending:
            calls.close_all(engine, "the task was rewound")
            history.rewind(engine, rewind, seq)
        case wakes.Interrupt() | wakes.Rewind() if not runtime.ending:
            # Even with nothing to stop or go back to: the Client has closed the asks' rows.
            calls.close_all(engine, "the task was interrupted")
            if not runtime.awaiting_message:
                stop = Stop("interrupted", f"Interrupted by {sender.name or sender.actor}.")
                engine.record(events.TaskStopped(stop), cause=seq)


def _apply_decision(
    engine: Engine, ask: Ask, decision: wakes.AskDecided, sender: Sender, seq: int
) -> None:
    """Fold has dealt with an approval, a retry and a stop. The other outcomes need recording."""
    call = engine.state.runtime.calls.get(ask.call_id or "")
    outcome = decision.outcome
    if outcome == "extend":
        budget.extend(engine, seq)
    elif ask.kind == "approval" and outcome != "approved":
        late = "Nobody approved it in time."
        reason = late if outcome == "expired" else decision.text or "No reason was given."
        if call:
            vetting.deny(
                engine, call, Denial("tool", sender.actor, reason, call.name, call.id), seq
            )
        else:
            engine.record(events.ActionDenied(Denial("finish", sender.actor, reason)), cause=seq)
            text = f"Your answer was not approved. {reason}"
            engine.append_user_message(engine.hold.journal, text, None, None, sender.actor, seq)
    elif call and outcome == "answered":
        engine.close_call(call, decision.text or "")
    elif call and outcome == "expired":
        engine.close_call(call, "Nobody answered in time.", "error")
    elif call and outcome == "done":
        engine.close_call(
            call, "An operator confirmed that this call happened. Its result is lost."
        )
    elif call and outcome == "failed":
        engine.close_call(call, "An operator confirmed that this call did not happen.", "error")


def _fire_deadline(engine: Engine) -> bool:
    runtime = engine.state.runtime
    if not (runtime.calls or runtime.asks or runtime.retry_at):
        return False
    now = clock.now()
    if runtime.retry_at and runtime.retry_at <= now:
        engine.note_woken(wakes.TimerFired(), None, _CLOCK)
        return True
    for call in runtime.calls.values():
        if call.wait and call.wait.deadline and call.wait.deadline <= now:
            engine.note_woken(wakes.TimerFired(call.id), None, _CLOCK)
            if call.wait.on == "children":
                builtins.cancel_children(engine, call)
                builtins.close_delegation(engine, call)
            elif call.wait.on == "signal":
                engine.close_call(call, "The signal did not come in time.", "error")
            else:
                engine.close_call(call, "The time has passed.")
            return True
    overdue = [ask.id for ask in runtime.asks.values() if ask.deadline and ask.deadline <= now]
    for ask_id in overdue:
        engine.hold.expire(ask_id)
    # Whoever won, the decision is now a wake.
    return bool(overdue and engine.next_delivery())
