"""The counters of GovernanceState."""

from decimal import Decimal

from ledger.messages import Usage
from ledger.state import GovernanceState, UsageLine
from ledger.values import Spend

MICROS_PER_DAY = 86_400_000_000


def usage_line(governance: GovernanceState, at: int) -> UsageLine:
    """The line for the task's current model on the day of `at`."""
    day, model = at // MICROS_PER_DAY, governance.model or ""
    for line in reversed(governance.usage):
        if line.day == day and line.model == model:
            return line
    governance.usage.append(line := UsageLine(day, model, Decimal(0), 0, 0, 0, 0, 0, 0, 0))
    return line


def charge(governance: GovernanceState, usage: Usage, cost: Decimal | None, at: int) -> None:
    line = usage_line(governance, at)
    line.calls += 1
    governance.iterations += 1
    for account in (governance, line):
        if cost is None:
            account.unpriced += 1
        else:
            account.cost += cost
        account.input_tokens += usage.input_tokens
        account.output_tokens += usage.output_tokens
        account.cached_tokens += usage.cache_read_tokens or 0


def absorb(governance: GovernanceState, spend: Spend) -> None:
    for name in Spend.__struct_fields__:
        setattr(governance, name, getattr(governance, name) + getattr(spend, name))
