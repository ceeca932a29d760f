"""Amounts as text, the same on the pages and in the admin."""

from decimal import Decimal


def money(cost: Decimal, unpriced: int = 0) -> str:
    """A call with no known price is never shown as free."""
    if unpriced and not cost:
        return "unknown"
    if 0 < cost < Decimal("0.0001"):
        amount = f"${cost:.9f}".rstrip("0")
    else:
        amount = f"${cost:,.2f}" if cost >= 1 or cost == round(cost, 2) else f"${cost:.4f}"
    return f"{amount} + unknown" if unpriced else amount


def count(number: int) -> str:
    return f"{number:,}"


def duration(micros: int) -> str:
    seconds = micros / 1e6
    if seconds < 0.9995:
        return "< 1 ms" if 0 < micros < 1000 else f"{seconds * 1000:.0f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days} d {hours} h"
    return f"{hours} h {minutes} min" if hours else f"{minutes} min {rest} s"


def distance(seconds: float) -> str:
    """How long ago, or how far ahead if negative."""
    for unit, size in (("d", 86_400), ("h", 3600), ("min", 60)):
        if count := int(abs(seconds) // size):
            return f"{count} {unit} ago" if seconds > 0 else f"in {count} {unit}"
    return "just now" if seconds > -1 else "in under a minute"
