from decimal import Decimal

import pytest

from dispatch.web import units


@pytest.mark.parametrize(
    ("cost", "unpriced", "shown"),
    [
        ("0", 0, "$0.00"),
        ("0", 2, "unknown"),
        ("0.5", 1, "$0.50 + unknown"),
        ("0.00000123", 0, "$0.00000123"),
        ("0.01234", 0, "$0.0123"),
        ("1234.567", 0, "$1,234.57"),
    ],
)
def test_money(cost, unpriced, shown):
    assert units.money(Decimal(cost), unpriced) == shown


@pytest.mark.parametrize(
    ("seconds", "shown"),
    [
        (0, "0 ms"),
        (0.0004, "< 1 ms"),
        (0.9996, "1.0 s"),
        (59.96, "1 min 0 s"),
        (3660, "1 h 1 min"),
        (90_000, "1 d 1 h"),
    ],
)
def test_duration(seconds, shown):
    assert units.duration(round(seconds * 1e6)) == shown
