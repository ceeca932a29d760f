"""The one clock behind events, timers and deadlines. Leases use the database's instead."""

import time
from datetime import datetime, timedelta

from ledger.canonical import from_micros

# `dispatch.testing.clock` moves this.
offset_micros = 0


def micros() -> int:
    return time.time_ns() // 1000 + offset_micros


def now() -> datetime:
    return from_micros(micros())


def after(seconds: float | None) -> datetime | None:
    return None if seconds is None else now() + timedelta(seconds=seconds)
