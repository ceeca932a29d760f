"""The order in which a turn's tool calls go ahead.

Calls run in the order that they were made. Neighbouring reads overlap, and so do neighbouring
waits. Nothing passes a call that is waiting for a decision.
"""

from dispatch.engine import budget, builtins, execution, recovery, vetting
from dispatch.engine.core import Engine
from dispatch.engine.vetting import Cleared
from dispatch.guards import RequireApproval
from ledger import events
from ledger.state import OpenCall

_MAX_OVERLAP = 32


def advance(engine: Engine) -> bool:
    """Take one step with the open calls. False if they can only wait."""
    calls = list(engine.state.runtime.calls.values())
    for index, call in enumerate(calls):
        if call.phase == "doubt":
            _settle_doubt(engine, call)
            return True
        if call.phase == "ready" and (index == 0 or _is_builtin(engine, call)):
            _start(engine, calls[index:])
            return True
        if call.phase != "waiting":
            return _ask_ahead(engine, calls[index:])
    return False


def close_all(engine: Engine, why: str) -> None:
    """Give every open call its result, and withdraw every ask."""
    runtime = engine.state.runtime
    in_doubt = {ask.call_id for ask in runtime.asks.values() if ask.kind == "parked"}
    for ask_id in list(runtime.asks):
        engine.record(events.AskWithdrawn(ask_id))
    for call in list(runtime.calls.values()):
        builtins.cancel_children(engine, call)
        outside = call.effect in ("external", "idempotent")
        if outside and (call.phase in ("doubt", "ready") or call.id in in_doubt):
            engine.close_call(
                call, f"This call may have happened. Its outcome is lost: {why}.", "unknown"
            )
        elif call.phase == "waiting":
            engine.close_call(call, f"The wait was ended: {why}.", "skipped")
        else:
            engine.close_call(call, f"This call was not run: {why}.", "skipped")


def _is_builtin(engine: Engine, call: OpenCall) -> bool:
    tool = vetting.find_tool(engine, call)
    return tool is not None and tool.effect == "engine"


def _start(engine: Engine, calls: list[OpenCall]) -> None:
    first = vetting.vet(engine, calls[0])
    if not isinstance(first, Cleared):
        vetting.record_finding(engine, calls[0], first)
    elif first.call.started_seq is None and not budget.allows(engine, budget.TOOL_CAPS):
        pass
    elif first.tool.effect == "engine":
        builtins.run(engine, first)
    elif first.tool.effect == "read":
        execution.run_reads(engine, _with_neighbours(engine, first, calls[1:]))
    else:
        execution.run_change(engine, first)


def _with_neighbours(engine: Engine, first: Cleared, later: list[OpenCall]) -> list[Cleared]:
    left = budget.left(engine, "tool_calls")
    room = _MAX_OVERLAP if left is None else min(left, _MAX_OVERLAP)
    reads = [first]
    for call in later[: max(room - 1, 0)]:
        tool = vetting.find_tool(engine, call)
        is_read = call.phase == "ready" and tool is not None and tool.effect == "read"
        finding = vetting.vet(engine, call) if is_read else None
        if not isinstance(finding, Cleared):
            break
        reads.append(finding)
    return reads


def _ask_ahead(engine: Engine, calls: list[OpenCall]) -> bool:
    """Open the approvals that later calls will need, so that people can decide them together."""
    for call in calls:
        if call.phase == "ready":
            finding = vetting.vet(engine, call)
            if isinstance(finding, RequireApproval):
                vetting.record_finding(engine, call, finding)
    return False


def _settle_doubt(engine: Engine, call: OpenCall) -> None:
    if call.effect == "idempotent" and call.failures < execution.MAX_ATTEMPTS:
        finding = vetting.vet(engine, call)
        # A deploy may have changed the tool, and then its key is no longer a guarantee.
        if isinstance(finding, Cleared) and finding.tool.effect == "idempotent":
            execution.run_change(engine, finding)
            return
    why = f"It ended with {call.error}." if call.error else "Its worker was lost while it ran."
    recovery.park(engine, call, why)
