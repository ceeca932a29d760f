"""The loop. Resuming a task is no different from running it: fold, then decide."""

from collections.abc import Sequence
from dataclasses import replace

from dispatch import policy
from dispatch.engine import (
    budget,
    builtins,
    calls,
    compaction,
    endings,
    inputs,
    model,
    recovery,
)
from dispatch.engine.core import AwaitChildren, Engine, Halt
from ledger import events
from ledger.canonical import clean_text
from ledger.errors import LedgerError
from ledger.messages import Message, strip_message_origin
from ledger.values import Stop

# Decisions in a row that may leave the conversation as it was.
_MAX_IDLE_DECISIONS = 100


def run(engine: Engine) -> None:
    """Step until the lease is released: the task has ended, must wait, or is handed back."""
    recovery.seal_unfinished_work(engine)
    idle, last = 0, None
    while not engine.hold.released:
        try:
            step(engine)
            newest = engine.view.last
            idle, last = (idle + 1 if newest is last else 0), newest
            if idle > _MAX_IDLE_DECISIONS + len(engine.state.runtime.calls) * 3:
                idle = 0
                raise Halt("no_progress", "The policy keeps deciding without getting anywhere.")
        except Halt as halt:
            engine.record(events.TaskStopped(halt.stop))
        except AwaitChildren:
            idle = 0
            endings.suspend(engine)
        except LedgerError:
            raise
        except Exception as error:
            if engine.state.runtime.stop or engine.state.ended or _is_releasing(engine):
                raise
            stop = engine.halt_for("internal_error", "The step", error).stop
            engine.record(events.TaskStopped(stop))


def _is_releasing(engine: Engine) -> bool:
    """A suspension forgets which wakes are recorded, so it commits with its release or never."""
    return any(event.type == "TaskSuspended" for event in engine.hold.journal.events)


def step(engine: Engine) -> None:
    if not engine.state.ended:
        inputs.deliver(engine)
    state = engine.state
    runtime = state.runtime
    if state.ended or engine.hold.resources.stopping:
        engine.hold.release()
    elif runtime.stop:
        endings.suspend(engine)
    elif runtime.ending:
        endings.end_as_told(engine)
    elif runtime.awaiting_message or runtime.retry_at or recovery.has_task_wide_ask(state):
        endings.suspend(engine)
    elif runtime.calls and runtime.calls_accepted:
        _bind(engine)
        if not calls.advance(engine):
            endings.suspend(engine)
    else:
        _bind(engine)
        perform(engine, decide(engine))


def decide(engine: Engine) -> policy.Decision:
    try:
        return engine.agent.policy(engine.view)
    except Exception as error:
        raise engine.halt_for("policy_error", "The policy", error) from error


def perform(engine: Engine, decision: policy.Decision) -> None:
    if not isinstance(decision, policy.Decision):
        raise Halt("policy_error", f"The policy returned a {type(decision).__name__}.")
    if decision.patch:
        builtins.patch_state(engine, decision.patch)
    match decision:
        case policy.CallTools(calls=[]):
            calls.advance(engine)
        case policy.PatchState():
            pass
        case _ if engine.state.runtime.calls:
            # The rest is performed on a conversation in which every call has its result.
            calls.close_all(engine, "the agent decided otherwise")
            perform(engine, replace(decision, patch=None))
        case policy.CallModel():
            _say(engine, decision.messages)
            model.call(engine, decision.model)
        case policy.CallTools():
            _make_calls(engine, decision)
        case policy.Ask() | policy.Wait() | policy.Spawn():
            _make_calls(engine, policy.CallTools([builtins.call_for(decision)]))
        case policy.Compact():
            compaction.compact_now(engine)
        case policy.Finish():
            endings.finish(engine, decision.answer)
        case policy.Fail():
            endings.end(engine, events.TaskFailed(Stop("failed", clean_text(decision.reason))))


def _bind(engine: Engine) -> None:
    """Note which definition of the agent is about to act."""
    if engine.state.governance.definition != engine.agent.definition:
        engine.record(events.AgentBound(engine.agent.definition))
        budget.adopt(engine)


def _say(engine: Engine, messages: Sequence[Message]) -> None:
    """A Policy's own words. Only role and text pass, so it cannot speak as a person or a tool."""
    for message in map(strip_message_origin, messages):
        if message.role == "tool":
            raise Halt("policy_error", "A policy cannot add a tool result.")
        said = Message(message.role, clean_text(message.text), message.origin)
        engine.record(events.MessagesAppended((said,)), "policy")


def _make_calls(engine: Engine, decision: policy.CallTools) -> None:
    budget.check_steps(engine)
    message = Message(
        "assistant", clean_text(decision.text), calls=engine.with_call_ids(decision.calls)
    )
    engine.record(events.MessagesAppended((message,)), "policy")
