"""Reading many streams in bounded memory, with few queries for the many that are short."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from django.db import OperationalError

from ledger import db
from ledger.envelope import Head

# Each is at most 4 KB.
PAGE_EVENTS = 2000
_PAGE_STREAMS = 1000
_ROW = "seq, type, actor, origin, CAST(trace_id AS text), causation_id, tool, at, payload, hash"
# One statement, so that an append cannot fall between the head and the events beyond it.
_STREAMS = """
    SELECT CAST(id AS text), CAST(head_seq AS integer), head_hash, snapshot_seq, coalesce(
        (SELECT max(seq) FROM noeta_event WHERE task_id = s.id AND seq < 1),
        (SELECT min(seq) FROM noeta_event WHERE task_id = s.id AND seq > s.head_seq)
    ) FROM noeta_stream s"""


class Listed(NamedTuple):
    task_id: str
    head: Head
    snapshot_seq: int | None
    # An event that lies outside the seqs from 1 to the head.
    stray_seq: int | None


class Opened(NamedTuple):
    stream: Listed
    rows: Iterable[db.Row]
    links: set[str]


def among(column: str) -> str:
    """A condition whose parameter is a `db.json_list` of task ids."""
    return f"{column} IN {db.json_list_sql(db.current(), 'uuid')}"


def streams(task_ids: Collection[str] | None = None) -> Iterator[Listed]:
    """Those of the tasks that have a stream, or every stream, in order of id."""
    where, params = ("TRUE", []) if task_ids is None else (among("id"), [db.json_list(task_ids)])
    after: list[str] = []
    while True:
        sql = f"{_STREAMS} WHERE {where} {'AND id > ?' * len(after)} ORDER BY s.id LIMIT ?"
        page = db.query(db.current(), sql, [*params, *after, _PAGE_STREAMS])
        for task_id, seq, digest, snapshot_seq, stray_seq in page:
            yield Listed(task_id, Head(seq, digest), snapshot_seq, stray_seq)
        if len(page) < _PAGE_STREAMS:
            return
        after = [page[-1][0]]


def groups(listed: Iterable[Listed], most: int = _PAGE_STREAMS) -> Iterator[list[Listed]]:
    """Up to `most` streams whose events fit in one page together, or one longer stream."""
    group: list[Listed] = []
    events = 0
    for stream in listed:
        if group and (len(group) == most or events + stream.head.seq > PAGE_EVENTS):
            yield group
            group, events = [], 0
        group.append(stream)
        events += stream.head.seq
    if group:
        yield group


def opened(listed: Iterable[Listed]) -> Iterator[Opened]:
    """Each stream's events up to the head that was listed, whatever has been appended since."""
    for group in groups(listed):
        ids = db.json_list(stream.task_id for stream in group)
        links = defaultdict(set)
        sql = f"SELECT CAST(task_id AS text), blob_id FROM noeta_link WHERE {among('task_id')}"
        for task_id, digest in db.query(db.current(), sql, (ids,)):
            links[task_id].add(digest)
        together = _rows_together(group) if len(group) > 1 else {}
        for stream in group:
            yield Opened(
                stream, together.get(stream.task_id) or _rows(stream), links[stream.task_id]
            )


def blob(digest: str) -> tuple[int, bytes] | None:
    sql = "SELECT size, data FROM noeta_blob WHERE hash = ?"
    return next(iter(db.query(db.current(), sql, (digest,))), None)


def _rows_together(group: list[Listed]) -> dict[str, list[db.Row]]:
    heads = {stream.task_id: stream.head.seq for stream in group}
    sql = (
        f"SELECT {_ROW}, CAST(task_id AS text) FROM noeta_event e WHERE {among('task_id')} "
        "AND seq BETWEEN 1 AND ? ORDER BY e.task_id, seq"
    )
    found = defaultdict(list)
    # If a row is not even UTF-8, the streams are read one by one, which shows whose it is.
    with suppress(OperationalError):
        for row in db.query(db.current(), sql, (db.json_list(heads), max(heads.values()))):
            if row[0] <= heads[row[10]]:
                found[row[10]].append(row[:10])
    return found


def _rows(stream: Listed) -> Iterator[db.Row]:
    sql = (
        f"SELECT {_ROW} FROM noeta_event WHERE task_id = ? AND seq > ? AND seq <= ? "
        "ORDER BY seq LIMIT ?"
    )
    after = 0
    while True:
        page = db.query(db.current(), sql, (stream.task_id, after, stream.head.seq, PAGE_EVENTS))
        yield from page
        if len(page) < PAGE_EVENTS:
            return
        after = page[-1][0]
