"""Writing a task tree out, from the log alone."""

from collections.abc import Iterator

from ledger import log
from ledger.audit import scan, verify
from ledger.audit.exportfile import FORMAT, BlobLine, EventLine, HeaderLine, TaskLine, encode
from ledger.errors import DamagedLog, NoSuchStream


def export_tree(task_id: str) -> Iterator[bytes]:
    """The file for the whole tree that holds the task, line by line.

    It verifies as it goes. After DamagedLog, what was written has no last line and is refused.
    """
    for created in log.read(task_id, until=1):
        return encode(_lines(created.trace_id))
    if next(scan.streams([task_id]), None):
        raise DamagedLog(task_id, 1, "the event is missing")
    raise NoSuchStream(task_id)


def _lines(root: str) -> Iterator[HeaderLine | TaskLine | EventLine | BlobLine]:
    yield HeaderLine(FORMAT, root)
    tree, written = [root], set[str]()
    for task_id in tree:
        opened = next(scan.opened(scan.streams([task_id])), None)
        if opened is None:
            raise DamagedLog(task_id, None, "the task has been removed")
        head, inspection = opened.stream.head, verify.inspect(opened, written)
        yield TaskLine(task_id, head.seq, head.hash.hex(), sorted(opened.links))
        for e in inspection.follow(opened.rows):
            header = (e.seq, e.type, e.actor, e.origin, e.trace_id, e.causation_id, e.tool, e.at)
            yield EventLine(*header, e.stored, e.hash.hex())
        if faults := verify.conclude(opened, inspection):
            raise DamagedLog(*faults[0])
        for digest in sorted(opened.links - written):
            if (blob := scan.blob(digest)) is None:
                raise DamagedLog(task_id, None, f"blob {digest} is missing")
            yield BlobLine(digest, blob[1])
        written |= opened.links
        tree += inspection.state.governance.subtasks
