"""Amounts as text."""

from decimal import Decimal

_SPANS = (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1))


def money(cost: Decimal, unpriced: int) -> str:
    """A call with no known price is never shown as free."""
    if unpriced and not cost:
        return "unknown"
    if 0 < cost < Decimal("0.0001"):
        amount = f"${cost:.9f}".rstrip("0")
    else:
        amount = f"${cost:,.{4 if 0 < cost < 1 else 2}f}"
    return f"{amount} + unknown" if unpriced else amount


def count(number: int) -> str:
    return f"{number:,}"


def duration(micros: int) -> str:
    for unit, seconds in _SPANS:
        if micros >= seconds * 10**6:
            return f"{micros / seconds / 10**6:,.1f} {unit}"
    return f"{micros // 1000} ms" if micros else "0 s"
