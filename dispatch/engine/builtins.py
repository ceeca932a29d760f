"""Performing the built-in tools. Every wait is an open call, and ends as that call's result."""

from dataclasses import asdict

from dispatch import attachments, clock, policy
from dispatch.encoding import to_json, to_plain
from dispatch.engine import budget, execution
from dispatch.engine.core import Engine, Halt
from dispatch.engine.vetting import Cleared
from dispatch.toolkit.files import WriteFile
from dispatch.tools import ToolError
from ledger import events
from ledger.canonical import clean_text, restore
from ledger.fields import new_id
from ledger.journal import Journal
from ledger.messages import Attachment, ToolCall
from ledger.state import OpenCall
from ledger.values import ActiveContent, TaskStatePatch, Wait
from ledger.wakes import Cancel


def call_for(decision: policy.Ask | policy.Wait | policy.Spawn) -> ToolCall:
    """A Policy's decision as the call that a model would have made."""
    match decision:
        case policy.Ask(question, choices, timeout):
            return policy.call("ask_user", question=question, choices=choices, timeout=timeout)
        case policy.Spawn(assignments, timeout):
            return policy.call("delegate", tasks=list(map(asdict, assignments)), timeout=timeout)
        case policy.Wait(None, seconds):
            return policy.call("sleep", seconds=seconds)
    return policy.call("wait_for_signal", kind=decision.signal, timeout=decision.seconds)


def run(engine: Engine, cleared: Cleared) -> None:
    call = cleared.call
    try:
        decision = cleared.tool.function(**cleared.arguments)
    except ToolError as refusal:
        engine.close_call(call, str(refusal), "error")
        return
    execution.record_start(engine, cleared)
    match decision:
        case policy.Ask(question, choices, timeout):
            options, deadline = tuple(choices or ()) or None, clock.after(timeout)
            engine.open_ask("question", "owner", question, call, choices=options, deadline=deadline)
        case policy.Wait(signal, seconds):
            _wait(engine, call, Wait("signal" if signal else "timer", signal, clock.after(seconds)))
        case policy.Spawn():
            _spawn(engine, call, decision)
        case WriteFile(name, text):
            ref = engine.hold.journal.store(text.encode(), attachments.TEXT)
            engine.record(events.FileWritten(Attachment(name, ref)), cause=call.started_seq)
            engine.close_call(call, f"Wrote {name}.")
        case policy.PatchState(patch=TaskStatePatch() as patch):
            patch_state(engine, patch)
            engine.close_call(call, "Done.")


def patch_state(engine: Engine, patch: TaskStatePatch) -> None:
    """A skill's text comes from the agent, never from the patch, since it is shown as system."""
    skills = engine.agent.skills
    try:
        patch = restore(to_json(patch), TaskStatePatch)
        content = tuple(ActiveContent(n, clean_text(skills[n])) for n in patch.activate or ())
    except (TypeError, ValueError, KeyError) as error:
        raise Halt("policy_error", f"The policy's patch is not valid: {error!r}.") from error
    engine.record(events.TaskStatePatched(patch, content or None), "policy")


def cancel_children(engine: Engine, call: OpenCall) -> None:
    for task_id, result in (call.children or {}).items():
        if result is None:
            engine.hold.send(task_id, Cancel())


def close_delegation(engine: Engine, call: OpenCall) -> None:
    subtasks = engine.state.governance.subtasks
    report = [
        {
            "agent": subtasks[task_id].agent,
            "status": result.status if result else "timed out",
            "answer": result and result.answer,
        }
        for task_id, result in sorted((call.children or {}).items())
    ]
    engine.close_call(call, to_json(to_plain(report)))


def _wait(engine: Engine, call: OpenCall, wait: Wait) -> None:
    engine.record(events.WaitStarted(call.id, wait), cause=call.started_seq, tool=call.name)


def _spawn(engine: Engine, call: OpenCall, decision: policy.Spawn) -> None:
    parent, header = engine.hold.journal, engine.state.header
    later = sum(
        c.name == call.name and c.phase == "ready" for c in engine.state.runtime.calls.values()
    )
    share = budget.share(engine, len(decision.assignments) * (later + 1))
    # Sorted, so that the ids' order is the order of the assignments.
    task_ids = sorted(new_id() for _ in decision.assignments)
    for task_id, assignment in zip(task_ids, decision.assignments, strict=True):
        child, actor = Journal(task_id, parent.trace_id), f"task:{parent.task_id}"
        created = events.TaskCreated(
            assignment.agent,
            assignment.goal,
            owner=header.owner,
            owner_name=header.owner_name,
            subject=header.subject,
            context=header.context,
            parent=parent.task_id,
            depth=(header.depth or 0) + 1,
            share=share,
        )
        child.record(created, clock.micros(), actor, "system")
        engine.append_user_message(child, assignment.goal, None, actor=actor)
        engine.hold.spawn(child)
        spawned = events.SubtaskSpawned(call.id, task_id, assignment.agent, share)
        engine.record(spawned, cause=call.started_seq, tool=call.name)
    _wait(engine, call, Wait("children", deadline=clock.after(decision.timeout)))
