"""Budgets. A child is given a share of what its parent has left, and reports back when it ends.

So a cap holds across a whole tree although each task reads only its own log.
"""

from decimal import Decimal
from typing import Any

from dispatch.engine.core import OPERATOR, AwaitChildren, Engine, Halt
from dispatch.providers.base import Provider
from ledger import events
from ledger.messages import Usage
from ledger.state import GovernanceState
from ledger.values import Budget

MODEL_CAPS = ("cost", "tokens", "iterations")
TOOL_CAPS = ("tool_calls",)
# A share can round down to nothing, and an extension must still help.
_LEAST_EXTENSION = {"cost": Decimal("0.01"), "tokens": 1000, "iterations": 1, "tool_calls": 1}


def _caps(budget: Budget | None) -> dict[str, Any]:
    caps = {name: getattr(budget, name, None) for name in Budget.__struct_fields__}
    return {name: cap for name, cap in caps.items() if cap is not None}


def _spent(governance: GovernanceState, name: str) -> Any:
    if name == "tokens":
        return governance.input_tokens + governance.output_tokens
    return getattr(governance, name)


def _used(governance: GovernanceState, name: str) -> Any:
    """What is spent, and what is promised to children that have not reported."""
    running = (task.share for task in governance.subtasks.values() if task.spend is None)
    return _spent(governance, name) + sum(getattr(share, name, None) or 0 for share in running)


def _allowance(engine: Engine) -> dict[str, Any]:
    own, share = _caps(engine.agent.caps), _caps(engine.state.header.share)
    return {**own, **share} | {name: min(own[name], share[name]) for name in own.keys() & share}


def adopt(engine: Engine) -> None:
    if engine.state.governance.budget is None and (caps := _allowance(engine)):
        engine.record(events.BudgetSet(Budget(**caps)))


def left(engine: Engine, name: str) -> Any:
    """None where there is no cap."""
    cap = getattr(engine.state.governance.budget, name, None)
    return None if cap is None else cap - _used(engine.state.governance, name)


def allows(engine: Engine, names: tuple[str, ...]) -> bool:
    """If a cap has been reached, open an ask and return False."""
    governance = engine.state.governance
    if governance.budget is None:
        return True
    caps = {name: cap for name, cap in _caps(governance.budget).items() if name in names}
    reached = [
        f"{name.replace('_', ' ')} {_spent(governance, name)} of {cap}"
        for name, cap in caps.items()
        if _spent(governance, name) >= cap
    ]
    if reached:
        prompt = f"The task has reached its budget: {', '.join(reached)}."
        engine.open_ask("budget", OPERATOR, prompt, choices=("extend", "stop"))
    elif any(left(engine, name) <= 0 for name in caps):
        # The rest is only promised, and what the children do not spend comes back.
        raise AwaitChildren
    return not reached


def await_reports(engine: Engine) -> None:
    """A task with a share ends after its children, or their spending would escape the cap."""
    if engine.state.header.share and engine.state.governance.has_unreported_children:
        raise AwaitChildren


def extend(engine: Engine, cause: int) -> None:
    """Grant each cap that has been reached its first allowance again."""
    governance = engine.state.governance
    caps, first = _caps(governance.budget), _caps(governance.first_budget)
    for name in caps:
        if left(engine, name) <= 0:
            caps[name] = _used(governance, name) + (first[name] or _LEAST_EXTENSION[name])
    engine.record(events.BudgetSet(Budget(**caps)), cause=cause)


def share(engine: Engine, parts: int) -> Budget | None:
    """One of `parts` equal shares of what is left."""
    rest = {name: max(left(engine, name), 0) for name in _caps(engine.state.governance.budget)}
    shares = {
        name: round(Decimal(amount) / parts, 9) if name == "cost" else amount // parts
        for name, amount in rest.items()
    }
    return Budget(**shares) if shares else None  # type: ignore[arg-type]


def require_price(engine: Engine, provider: Provider) -> None:
    budget = engine.state.governance.budget
    if budget and budget.cost is not None and provider.cost(Usage(1, 1)) is None:
        raise Halt(
            "price_unknown",
            f"The budget caps cost, but the price of {provider.name} is unknown. "
            "Give its provider a `price`.",
        )


def check_steps(engine: Engine) -> None:
    """The built-in guards against a task that goes on for ever."""
    runtime, limits = engine.state.runtime, engine.agent.limits
    if runtime.steps >= limits.iterations:
        raise Halt("iteration_limit", f"The agent has taken {runtime.steps} turns in a row.")
    if runtime.repeats > limits.repeats + limits.corrections:
        raise Halt(
            "repetition", f"The agent has made the same call {runtime.repeats} times in a row."
        )
