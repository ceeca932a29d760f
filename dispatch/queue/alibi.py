"""Evidence that a task was only queueing for SQLite's write lock when its worker died.

On a busy database that is most of a step, so unrelated deaths would soon add up and park it.
The evidence is a file, since the database is what it is waiting for.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ledger import db, sqlite


@contextmanager
def while_queueing(task_id: str) -> Iterator[None]:
    if path := _path(task_id):
        path.touch()
    try:
        yield
    finally:
        take(task_id)


def take(task_id: str) -> bool:
    """Whether the task has an alibi, which this uses up."""
    path = _path(task_id)
    if path is None or not path.exists():
        return False
    path.unlink(missing_ok=True)
    return True


def _path(task_id: str) -> Path | None:
    database = sqlite.file_of(db.dialect())
    return database and Path(f"{database}-queueing-{task_id}")
