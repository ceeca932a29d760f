from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from dispatch import clock as real


class Clock:
    def advance(self, seconds: float | timedelta) -> None:
        """Timers and deadlines that this passes fire at the next `run_until_idle`."""
        span = seconds if isinstance(seconds, timedelta) else timedelta(seconds=seconds)
        real.offset_micros += span // timedelta(microseconds=1)


@contextmanager
def clock() -> Iterator[Clock]:
    """A clock that the test can move forward. It is put right at the end."""
    before = real.offset_micros
    try:
        yield Clock()
    finally:
        real.offset_micros = before
