"""The export file's format, and a reader that needs no database. See docs/storage.md."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Annotated

import msgspec

from ledger.audit.inspection import Inspection
from ledger.canonical import Record, to_canonical_bytes
from ledger.envelope import EVENT_PAYLOAD_MAX_BYTES, Envelope, Head
from ledger.errors import LedgerError
from ledger.state import State

FORMAT = 1
MAX_BYTES = 512 * 2**20
_MAX_HEADER_BYTES = 4096

Id = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\Z")]
Hash = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]
Seq = Annotated[int, msgspec.Meta(ge=1, lt=2**31)]
# PostgreSQL's text cannot hold NUL.
Text = Annotated[str, msgspec.Meta(pattern=r"\A[^\x00]*\Z")]
# Up to the year 9000, which a datetime can show in any time zone.
Instant = Annotated[int, msgspec.Meta(ge=0, lt=221_845_392_000_000_000)]


class BadExport(LedgerError):
    """The file is not a whole, intact export."""


class _Line(Record, frozen=True, tag_field="line"):
    pass


class HeaderLine(_Line, frozen=True, tag="noeta-export"):
    format: int
    root: Id


class TaskLine(_Line, frozen=True, tag="task"):
    id: Id
    head_seq: Seq
    head_hash: Hash
    blobs: list[Hash]


class EventLine(_Line, frozen=True, tag="event"):
    """It belongs to the task line before it."""

    seq: Seq
    type: Text
    actor: Text
    origin: Text
    trace_id: Id
    causation_id: Seq | None
    tool: Text | None
    at: Instant
    # Text, since the hash covers these very bytes.
    payload: Text
    hash: Hash


class BlobLine(_Line, frozen=True, tag="blob"):
    hash: Hash
    data: bytes


class EndLine(_Line, frozen=True, tag="end"):
    # Of all the lines before this one.
    sha256: Hash


_decode = msgspec.json.Decoder(TaskLine | EventLine | BlobLine | EndLine).decode


@dataclass(frozen=True)
class ExportedTask:
    id: str
    head: Head
    events: list[Envelope] = field(repr=False)
    # By hash.
    blobs: dict[str, bytes] = field(repr=False)
    # The fold of all its events.
    state: State = field(repr=False)


@dataclass(frozen=True)
class Export:
    root: ExportedTask
    # By id, with each parent before its children.
    tasks: dict[str, ExportedTask]


def encode(lines: Iterable[HeaderLine | TaskLine | EventLine | BlobLine]) -> Iterator[bytes]:
    digest = hashlib.sha256()
    for line in lines:
        data = to_canonical_bytes(line) + b"\n"
        digest.update(data)
        yield data
    yield to_canonical_bytes(EndLine(digest.hexdigest())) + b"\n"


def read_export(source: str | os.PathLike[str] | IO[bytes], max_bytes: int = MAX_BYTES) -> Export:
    """Read a path or a binary file into memory, and verify all of it. Raises BadExport."""
    if isinstance(source, str | os.PathLike):
        with Path(source).open("rb") as file:
            _check_size(os.fstat(file.fileno()).st_size, max_bytes)
            return read_export(file, max_bytes)
    first = source.readline(_MAX_HEADER_BYTES)
    root = _root_of(first)
    streams: list[tuple[TaskLine, list[EventLine]]] = []
    blobs: dict[str, bytes] = {}
    for line in _body(source, first, max_bytes):
        if isinstance(line, TaskLine):
            streams.append((line, []))
        elif isinstance(line, BlobLine):
            blobs[line.hash] = line.data
        elif streams:
            streams[-1][1].append(line)
        else:
            raise BadExport("The file has an event before its first task.")
    return _tree(root, [_verified(task, events, blobs) for task, events in streams])


def _check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise BadExport(f"The file is over the limit of {max_bytes / 2**20:g} MiB.")


def _root_of(first: bytes) -> str:
    try:
        header = msgspec.json.decode(first, type=HeaderLine)
    except ValueError:
        raise BadExport("This is not a file that `noeta export` wrote.") from None
    if header.format != FORMAT:
        raise BadExport(f"The file has format {header.format}. This version reads {FORMAT}.")
    return header.root


def _body(
    file: IO[bytes], first: bytes, max_bytes: int
) -> Iterator[TaskLine | EventLine | BlobLine]:
    digest, size, number = hashlib.sha256(first), len(first), 1
    while data := file.readline(max(max_bytes - size, 0) + 1):
        size, number = size + len(data), number + 1
        _check_size(size, max_bytes)
        try:
            line = _decode(data)
        except (ValueError, RecursionError) as error:
            if not data.endswith(b"\n"):
                break
            raise BadExport(f"Line {number} is damaged: {error}.") from None
        if isinstance(line, EndLine):
            if line.sha256 != digest.hexdigest():
                raise BadExport("The file does not match its checksum: it has been changed.")
            if file.read(1):
                raise BadExport(f"The file goes on after its last line, line {number}.")
            return
        digest.update(data)
        yield line
    raise BadExport(f"The file is cut short: it stops at line {number}.")


def _verified(task: TaskLine, lines: list[EventLine], blobs: dict[str, bytes]) -> ExportedTask:
    own = {digest: blobs[digest] for digest in task.blobs if digest in blobs}

    def fetch(digest: str) -> tuple[int, bytes] | None:
        return (len(own[digest]), own[digest]) if digest in own else None

    head = Head(task.head_seq, bytes.fromhex(task.head_hash))
    inspection = Inspection(task.id, head, fetch)
    rows = ((*msgspec.structs.astuple(line)[:-1], bytes.fromhex(line.hash)) for line in lines)
    events = list(inspection.follow(rows))
    for event in events:
        if len(event.stored.encode()) > EVENT_PAYLOAD_MAX_BYTES:
            inspection.report(event.seq, "the payload is over the cap")
    if faults := inspection.finish(task.blobs):
        raise BadExport(f"The file is damaged. {faults[0]}")
    return ExportedTask(task.id, head, events, own, inspection.state)


def _tree(root: str, tasks: list[ExportedTask]) -> Export:
    """Exactly one whole tree, so that an import cannot attach itself to a local task."""
    awaited: dict[str, str | None] = {root: None}
    found: dict[str, ExportedTask] = {}
    for task in tasks:
        parent = awaited.pop(task.id, "nobody")
        in_tree = all(event.trace_id == root for event in task.events)
        if task.id in found or task.state.header.parent != parent or not in_tree:
            raise BadExport(f"Task {task.id} does not belong in the file's tree.")
        found[task.id] = task
        awaited.update(dict.fromkeys(task.state.governance.subtasks, task.id))
    if awaited:
        raise BadExport(f"Task {min(awaited)} of the file's tree is missing.")
    return Export(found[root], found)
