"""Evidence that a task was only waiting for the database when its worker died.

Behind SQLite's write lock, or through a restart, that is most of a step, so unrelated deaths would
soon add up and park it. The evidence has to be a file, and so only this host can find it.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ledger.scratch import private_folder

FOLDER = "alibis"


@contextmanager
def while_queueing(task_id: str) -> Iterator[None]:
    with suppress(OSError):
        if folder := private_folder(FOLDER):
            (folder / task_id).touch()
    try:
        yield
    finally:
        take(task_id)


def take(task_id: str) -> bool:
    """Whether the task has an alibi, which this uses up."""
    with suppress(OSError):
        if folder := private_folder(FOLDER):
            (folder / task_id).unlink()
            return True
    return False
