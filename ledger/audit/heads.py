"""The heads file: where each stream had got to, kept out of reach of whoever can edit the log."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import IO

from ledger import db
from ledger.audit.inspection import Fault
from ledger.envelope import Head
from ledger.errors import LedgerError
from ledger.models import Stream, Tombstone

_FIRST_LINE = b"noeta-heads 1\n"
_LINE = re.compile(rb"([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}) (\d{1,9}) ([0-9a-f]{64})\n")
_MAX_LINE_BYTES = 200
_PAGE = 1000


class BadHeads(LedgerError):
    """The file is not a whole heads file."""


class HeadsWriter:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._count = 0
        file.write(_FIRST_LINE)

    def add(self, task_id: str, head: Head) -> None:
        """A head so damaged that it is no seq and hash is left out. Verifying it has said so."""
        digest = head.hash.hex() if isinstance(head.hash, bytes) else ""
        if _LINE.fullmatch(line := f"{task_id} {head.seq} {digest}\n".encode()):
            self._file.write(line)
            self._count += 1

    def finish(self) -> None:
        self._file.write(b"end %d\n" % self._count)


def read_heads(file: IO[bytes]) -> Iterator[tuple[str, Head]]:
    """Raises BadHeads, since a line that was skipped would be a task that nobody checked."""
    if file.readline(_MAX_LINE_BYTES) != _FIRST_LINE:
        raise BadHeads("This is not a file that `noeta verify --write-heads` wrote.")
    count = 0
    while match := _LINE.fullmatch(line := file.readline(_MAX_LINE_BYTES)):
        count += 1
        yield match[1].decode(), Head(int(match[2]), bytes.fromhex(match[3].decode()))
    if line != b"end %d\n" % count or file.read(1):
        raise BadHeads(f"The heads file is damaged or cut short at line {count + 2}.")


class HeadsCheck:
    """Whether each stream still passes through its old head. `verify_streams` checks the rest."""

    def __init__(self) -> None:
        self.found = 0
        self.purged = 0

    def faults(self, heads: Iterable[tuple[str, Head]]) -> Iterator[Fault]:
        rest = iter(heads)
        while page := list(islice(rest, _PAGE)):
            stored = _hashes_at(page)
            for task_id, head in page:
                if stored.get((task_id, head.seq)) == head.hash:
                    self.found += 1
                elif _was_purged(task_id, head):
                    self.purged += 1
                elif (task_id, head.seq) in stored:
                    yield Fault(task_id, head.seq, "the chain up to here has been rewritten")
                elif Stream.objects.filter(pk=task_id).exists():
                    yield Fault(task_id, head.seq, "the stream has been cut short before here")
                else:
                    yield Fault(task_id, None, "the task has been removed, and not by a purge")


def _hashes_at(heads: list[tuple[str, Head]]) -> dict[tuple[str, int], bytes]:
    connection = db.current()
    wanted = (
        "SELECT (value->>0)::uuid AS id, (value->>1)::int AS seq FROM json_array_elements(?::json)"
        if db.is_postgres(connection)
        else "SELECT json_extract(value, '$[0]') AS id, json_extract(value, '$[1]') AS seq "
        "FROM json_each(?)"
    )
    sql = (
        f"SELECT CAST(task_id AS text), e.seq, hash FROM ({wanted}) w "
        "JOIN noeta_event e ON task_id = w.id AND e.seq = w.seq"
    )
    places = db.json_list((task_id, head.seq) for task_id, head in heads)
    return {(task_id, seq): digest for task_id, seq, digest in db.query(connection, sql, (places,))}


def _was_purged(task_id: str, head: Head) -> bool:
    """A tombstone covers no live stream, except a record that was imported after the purge."""
    if Stream.objects.filter(pk=task_id, imported_at=None).exists():
        return False
    for stone in Tombstone.objects.filter(pk=task_id):
        return stone.head_seq > head.seq or (stone.head_seq, stone.head_hash) == head
    return False
