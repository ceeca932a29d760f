"""Whether an action may go ahead: its arguments, its approval and the guards."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from django.utils.module_loading import import_string

from dispatch import clock, conf
from dispatch.agents import name_of, registry
from dispatch.encoding import to_json
from dispatch.engine.core import Engine, tool_label
from dispatch.guards import Action, Deny, Guard, RequireApproval, Verdict
from dispatch.toolkit import ask_user, delegate_tool, sleep, wait_for_signal
from dispatch.tools import Tool, ToolError
from ledger import events
from ledger.canonical import clean_text, parse_json
from ledger.state import OpenCall
from ledger.values import Denial


class Cleared(NamedTuple):
    call: OpenCall
    tool: Tool
    arguments: dict[str, Any]


Finding = Cleared | ToolError | Denial | RequireApproval


def find_tool(engine: Engine, call: OpenCall) -> Tool | None:
    """A Policy may ask, wait and spawn without offering those tools to a model."""
    tool = engine.tools.get(call.name)
    if tool is None and engine.state.runtime.calls_by_policy:
        extra = (ask_user, sleep, wait_for_signal, delegate_tool({}))
        return next((each for each in extra if each.name == call.name), None)
    return tool


def vet(engine: Engine, call: OpenCall) -> Finding:
    """Records nothing. It is asked again just before a call runs, however long that takes."""
    tool = find_tool(engine, call)
    if tool is None:
        names = ", ".join(engine.tools) or "none"
        return ToolError(f"There is no tool named {tool_label(call)}. The tools are: {names}.")
    if _was_cut_off(engine, call):
        return ToolError("This call was cut off by the length limit, and was not run.")
    try:
        arguments = parse_arguments(tool, call.arguments)
    except ValueError as error:
        return ToolError(f"The arguments are not valid, so the tool was not run: {error}")
    repeats = engine.state.runtime.repeats
    if repeats > engine.agent.limits.repeats:
        reason = f"This same call has been made {repeats} times in a row. Try something else."
        return Denial("tool", "repetition", reason, tool.name, call.id)
    guards = _guards(engine)
    if tool.approval:
        guards = (*guards, functools.partial(approval, tool))
    actions: list[tuple[Literal["tool", "spawn"], str, Mapping[str, Any]]] = []
    if guards:
        actions.append(("tool", tool.name, arguments))
    if tool.effect == "engine" and tool.name == "delegate":
        guards = (delegation(engine), *guards)
        actions += [("spawn", task.agent, {"goal": task.goal}) for task in arguments["tasks"]]
    if not actions:
        return Cleared(call, tool, arguments)
    view = engine.view
    proposed = [Action(*action, view) for action in actions]
    found = _judge(engine, guards, proposed, call, call.approvals)
    return found or Cleared(call, tool, arguments)


def vet_finish(engine: Engine, answer: Any) -> Denial | RequireApproval | None:
    guards = _guards(engine)
    if not guards:
        return None
    runtime = engine.state.runtime
    given = runtime.approvals if runtime.approved == as_asked(answer) else ()
    action = Action("finish", "", {"answer": answer}, engine.view)
    return _judge(engine, guards, [action], None, given)


def as_asked(answer: Any) -> str:
    return to_json({"answer": answer})


def parse_arguments(tool: Tool, text: str) -> dict[str, Any]:
    """Raises ValueError."""
    if "\\ud" in text or "\\uD" in text:
        # An escaped lone surrogate becomes U+FFFD, like any other.
        text = to_json(parse_json(text))
    return tool.signature.parse(text if text.strip() else "{}")


def record_finding(
    engine: Engine, call: OpenCall, finding: ToolError | Denial | RequireApproval
) -> None:
    if isinstance(finding, ToolError):
        engine.close_call(call, clean_text(str(finding)), "error")
    elif isinstance(finding, Denial):
        deny(engine, call, finding)
    else:
        prompt = finding.reason or f"Allow the call to {call.name}?"
        engine.open_ask("approval", finding.by, prompt, call, deadline=clock.after(finding.timeout))


def deny(engine: Engine, call: OpenCall, denial: Denial, cause: int | None = None) -> None:
    engine.record(events.ActionDenied(denial), cause=cause or call.seq, tool=tool_label(call))
    engine.close_call(call, f"This call was denied, and was not run. {denial.reason}", "denied")


def approval(tool: Tool, ctx: Any, action: Action) -> Verdict:
    rule = tool.approval
    if rule and action.kind == "tool" and (rule.when is None or rule.when(action.arguments)):
        return RequireApproval(rule.by, timeout=rule.timeout)
    return None


def delegation(engine: Engine) -> Guard:
    def delegation(ctx: Any, action: Action) -> Verdict:
        if action.kind != "spawn" or action.name not in engine.agent.subagent_names:
            return None
        depth, child = engine.agent.limits.depth, registry.get(action.name)
        if (engine.state.header.depth or 0) >= depth:
            return Deny(f"Tasks may be nested only {depth} deep.")
        if child is None:
            return Deny(f"The agent {action.name} does not exist.")
        if engine.owner and not engine.owner.has_perm(child.permission):
            return Deny(f"The task's owner may not use the agent {action.name}.")
        return None

    return delegation


def _was_cut_off(engine: Engine, call: OpenCall) -> bool:
    for message in reversed(engine.state.runtime.messages):
        if message.calls:
            return message.cut == "length" and message.calls[-1].id == call.id
    return False


def _guards(engine: Engine) -> Sequence[Guard]:
    return (*map(import_string, conf.settings().guards), *engine.agent.guards)


def _judge(
    engine: Engine,
    guards: Sequence[Guard],
    actions: Sequence[Action],
    call: OpenCall | None,
    given: Sequence[str],
) -> Denial | RequireApproval | None:
    """Any denial wins. Otherwise, the first approval that has not been given."""
    wanted = None
    for action, guard, verdict in _verdicts(engine, guards, actions, call.id if call else "finish"):
        if isinstance(verdict, RequireApproval):
            if wanted is None and verdict.by not in given:
                wanted = verdict
        elif verdict is not None:
            reason = verdict.reason if isinstance(verdict, Deny) else "A guard gave no verdict."
            by = name_of(getattr(guard, "func", guard))
            about = (call.name, call.id) if call else (None, None)
            return Denial(action.kind, by, clean_text(reason), *about)
    return wanted


def _verdicts(
    engine: Engine, guards: Sequence[Guard], actions: Sequence[Action], call_id: str
) -> Iterator[tuple[Action, Guard, object]]:
    context = engine.context(call_id)
    for action in actions:
        for guard in guards:
            try:
                verdict = engine.consult(call_id, guard, context, action)
            except Exception as error:
                verdict = Deny(f"A guard raised {engine.log_failure('A guard', error)}.")
            yield action, guard, verdict
