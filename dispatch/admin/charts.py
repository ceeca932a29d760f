"""The geometry of the usage charts, in percent, which the template draws as SVG."""

from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

_GAP = 0.15
_MAX_BARS = 10


class Value(NamedTuple):
    label: str
    amount: Decimal | int
    text: str
    # The amount leaves out something that is not known.
    partial: bool = False


class Mark(NamedTuple):
    value: Value
    size: float
    x: float = 0
    y: float = 0
    width: float = 0


class Chart(NamedTuple):
    title: str
    total: str
    marks: list[Mark]
    peak: Value

    @property
    def partial(self) -> bool:
        return any(mark.value.partial for mark in self.marks)


def columns(title: str, total: str, values: Sequence[Value]) -> Chart:
    """One column for each value, in the order given."""
    peak, step = _peak(values), 100 / len(values)
    marks = []
    for index, value in enumerate(values):
        size = _share(value, peak)
        left, width = (index + _GAP / 2) * step, (1 - _GAP) * step
        marks.append(Mark(value, size, round(left, 3), round(100 - size, 2), round(width, 3)))
    return Chart(title, total, marks, peak)


def bars(title: str, total: str, values: Sequence[Value]) -> Chart:
    """One bar for each of the largest values."""
    peak = _peak(values)
    largest = sorted(values, key=lambda value: value.amount, reverse=True)[:_MAX_BARS]
    return Chart(title, total, [Mark(value, _share(value, peak)) for value in largest], peak)


def _peak(values: Sequence[Value]) -> Value:
    return max(values, key=lambda value: (value.amount, value.partial))


def _share(value: Value, peak: Value) -> float:
    return round(100 * float(value.amount) / float(peak.amount), 2) if peak.amount else 0
