"""The ways in which a lease ends: the task suspends, answers, fails or is cancelled."""

from typing import Any

from dispatch import clock
from dispatch.agents import registry
from dispatch.encoding import to_plain, to_text
from dispatch.engine import budget, calls, execution, vetting
from dispatch.engine.core import Engine, Halt
from dispatch.signatures import Shape
from dispatch.tools import ATOMIC_TIMEOUT
from ledger import events
from ledger.canonical import restore, to_canonical_bytes
from ledger.envelope import Envelope
from ledger.fold import apply
from ledger.messages import Message
from ledger.state import State
from ledger.values import Denial, Stop
from ledger.wakes import ChildEnded

Ending = events.TaskCompleted | events.TaskFailed | events.TaskCancelled

_FAILURES = {
    "budget_exhausted": "The budget ran out, and an operator stopped the task.",
    "abandoned": "The task was parked, and an operator marked it as failed.",
}


def suspend(engine: Engine) -> None:
    state = engine.state
    if engine.next_delivery():
        return
    if state.status != "suspended" or engine.hold.journal.events:
        engine.record(events.TaskSuspended(tuple(state.waits()), state.next_deadline()))
    engine.hold.release()


def finish(engine: Engine, given: Any) -> None:
    """Answer, unless the output type, a guard or a late message stands in the way."""
    budget.await_reports(engine)
    state, shape = engine.state, engine.agent.output_shape
    said = "".join(piece.text for piece in engine.view.reply)
    try:
        text = said if given is None else to_text(given)
        answer = text if given is None else to_plain(given)
    except (TypeError, ValueError) as error:
        raise Halt("policy_error", f"The policy's answer cannot be stored: {error}.") from error
    if shape:
        try:
            answer = _typed(shape, text)
        except ValueError as error:
            _reject(engine, shape, str(error))
            return
    if not _is_allowed(engine, answer):
        return
    if not state.header.conversation:
        engine.hold.look_again()
    if engine.next_delivery():
        return
    if text != said or not engine.view.reply:
        engine.record(events.MessagesAppended((Message("assistant", text),)), "policy")
    if not state.header.conversation:
        end(engine, events.TaskCompleted(answer))
        return
    differs = answer != state.runtime.messages[-1].text
    engine.record(events.TaskSuspended(("message",), None, True, answer if differs else None))
    engine.hold.release()


def end_as_told(engine: Engine) -> None:
    ending = engine.state.runtime.ending
    if ending in _FAILURES:
        end(engine, events.TaskFailed(Stop(ending, _FAILURES[ending])))
    else:
        end(engine, events.TaskCancelled(), with_hook=ending != "forced")


def end(engine: Engine, ending: Ending, with_hook: bool = True) -> None:
    calls.close_all(engine, "the task has ended")
    budget.await_reports(engine)
    agent = registry.get(engine.state.header.agent)
    if not (with_hook and agent and agent.on_finish):
        _record_end(engine, ending)
        engine.hold.release()
        return
    hook, context, final = agent.on_finish, engine.context("finish"), _preview(engine, ending)
    failure = execution.transact(
        engine,
        "finish",
        lambda: str(hook(context, final) and ""),
        lambda _: _record_end(engine, ending),
        ATOMIC_TIMEOUT,
        release=True,
    )
    if failure and failure.refused:
        raise Halt("on_finish_failed", f"on_finish refused: {failure.text}")
    if failure and failure.error:
        error = engine.log_failure("on_finish", failure.error)
        raise Halt("on_finish_failed", f"on_finish raised {error}. See the worker's log.")


def _record_end(engine: Engine, ending: Ending) -> None:
    engine.record(ending)
    state = engine.state
    if state.header.parent:
        answer = state.failure.detail if state.failure else state.answer
        result = ChildEnded(engine.hold.lease.task_id, state.status, state.governance.spend, answer)
        engine.hold.send(state.header.parent, result)


def _preview(engine: Engine, ending: Ending) -> State:
    """A copy of the state as it will be once the task has ended."""
    journal, state = engine.hold.journal, restore(to_canonical_bytes(engine.state), State)
    kind, now = type(ending).__name__, clock.micros()
    columns = (state.seq + 1, kind, "engine", "engine", journal.trace_id, None, None, now, "")
    apply(state, Envelope(journal.task_id, *columns, b"", ending))
    return state


def _typed(shape: Shape, text: str) -> Any:
    # Models without a structured mode tend to fence their JSON.
    bare = text.strip().removeprefix("```json").removeprefix("```").removesuffix("```")
    return to_plain(shape.plain(shape.parse(bare)))


def _reject(engine: Engine, shape: Shape, problem: str) -> None:
    engine.record(events.AnswerRejected(problem))
    if engine.state.runtime.corrections > engine.agent.limits.corrections:
        stop = Stop("invalid_output", f"The answer does not fit the output type: {problem}")
        end(engine, events.TaskFailed(stop))
    else:
        engine.tell_model(
            f"Your answer is not valid: {problem}\n"
            f"Reply with only a JSON value that fits this schema: {shape.schema}"
        )


def _is_allowed(engine: Engine, answer: Any) -> bool:
    finding = vetting.vet_finish(engine, answer)
    if isinstance(finding, Denial):
        engine.record(events.ActionDenied(finding))
        engine.tell_model(f"You cannot finish with that answer. {finding.reason}")
        if engine.state.runtime.corrections > engine.agent.limits.corrections:
            raise Halt("finish_denied", f"A guard keeps denying the answer: {finding.reason}")
    elif finding:
        engine.open_ask(
            "approval",
            finding.by,
            finding.reason or "Allow this answer?",
            arguments=vetting.as_asked(answer),
            deadline=clock.after(finding.timeout),
        )
    return finding is None
