import contextvars
import queue
import threading
from collections.abc import Callable

_IDLE_SECONDS = 30


class Threads:
    """Reusable daemon threads. An executor's would let a stuck tool block the process's exit."""

    def __init__(self) -> None:
        self._idle: list[queue.SimpleQueue[Callable[[], None]]] = []

    def run(self, job: Callable[[], None]) -> None:
        try:
            # The most recently used first, so that the others can time out.
            inbox = self._idle.pop()
        except IndexError:
            inbox = queue.SimpleQueue()
            threading.Thread(
                target=self._serve, args=(inbox,), name="noeta-task", daemon=True
            ).start()
        inbox.put(job)

    def _serve(self, inbox: "queue.SimpleQueue[Callable[[], None]]") -> None:
        while True:
            try:
                job = inbox.get(timeout=_IDLE_SECONDS)
            except queue.Empty:
                try:
                    self._idle.remove(inbox)
                except ValueError:
                    # It has just been chosen, and its job is on the way.
                    continue
                return
            # Nothing that one task's code sets is seen by the thread's next task.
            contextvars.Context().run(job)
            del job
            self._idle.append(inbox)
