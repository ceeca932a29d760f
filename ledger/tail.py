"""Following streams as they grow: one thread and one listener a process, however many follow.

A follower is a position, not a queue. It is handed one batch at a time, so a slow one falls
behind in the database and not in memory.
"""

import asyncio
import logging
import threading
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple

import msgspec
from django.db import Error, connections

from ledger import bus, db, sql
from ledger.bus import Delta
from ledger.envelope import Envelope
from ledger.errors import DamagedLog
from ledger.events import Unknown

BATCH_EVENTS = 100
POLL_SECONDS = 0.5
# Outlasts a page's reload, so that the new page is still given the draft so far.
LINGER_SECONDS = 3
_MAX_DRAFTS = 1000
_MAX_DRAFT_CHARS = 50_000

logger = logging.getLogger("noeta.ledger")


class _Batch(NamedTuple):
    frames: list[str]
    last: int
    # The last event that is not a snapshot. A draft is current only while it answers this one.
    latest: int | None
    damage: DamagedLog | None


class Follower:
    """Iterating gives JSON texts: each envelope once and in order, and the current draft."""

    def __init__(self, tail: "Tail", task_id: str, after: int) -> None:
        self.task_id = task_id
        self.after = after
        self._latest: int | None = None
        # The tail's thread sets `batch` only while it is None, and the follower clears it.
        self.batch: _Batch | None = None
        self.behind = True
        self._tail = tail
        self._drafted = {False: (0, 0), True: (0, 0)}
        self._loop = asyncio.get_running_loop()
        self._rung = asyncio.Event()

    def ring(self) -> None:
        with suppress(RuntimeError):  # Its loop has closed.
            self._loop.call_soon_threadsafe(self._rung.set)

    async def __aiter__(self) -> AsyncIterator[str]:
        while True:
            await self._rung.wait()
            self._rung.clear()
            if batch := self.batch:
                for frame in batch.frames:
                    yield frame
                if batch.damage:
                    raise batch.damage
                self._latest = batch.latest
                self.batch = None
                if self.behind:
                    self._tail.attend(self)
            for thinking in (True, False):
                if not self.behind and (piece := self._unsent(thinking)):
                    frame_json = {"type": "delta", "ephemeral": True, **piece._asdict()}
                    yield msgspec.json.encode(frame_json).decode()

    def _unsent(self, thinking: bool) -> Delta | None:
        draft = self._tail.drafts.get((self.task_id, thinking))
        if draft is None or draft.seq != self._latest:
            return None
        seq, sent = self._drafted[thinking]
        start = max(sent if seq == draft.seq else 0, draft.offset)
        self._drafted[thinking] = (draft.seq, draft.offset + len(draft.text))
        text = draft.text[start - draft.offset :]
        return draft._replace(offset=start, text=text) if text else None


class Tail:
    def __init__(self) -> None:
        # Kept for tasks that nobody follows too, since a page may open in mid-reply.
        self.drafts: dict[tuple[str, bool], Delta] = {}
        self._followers: dict[str, set[Follower]] = {}
        self._wanted: set[str] = set()
        self._lock = threading.Lock()
        self._running = False
        self._listener: bus.Listener | None = None

    @contextmanager
    def follow(self, task_id: str, after: int) -> Iterator[Follower]:
        follower = Follower(self, task_id, after)
        with self._lock:
            self._followers.setdefault(task_id, set()).add(follower)
            if not self._running:
                self._running = True
                threading.Thread(target=self._run, name="noeta-tail", daemon=True).start()
        self.attend(follower)
        try:
            yield follower
        finally:
            with self._lock:
                self._followers[task_id].remove(follower)
                if not self._followers[task_id]:
                    del self._followers[task_id]

    def attend(self, follower: Follower) -> None:
        with self._lock:
            self._wanted.add(follower.task_id)
            if self._listener:
                self._listener.interrupt()

    def _run(self) -> None:
        with closing(bus.Listener(bus.COMMITTED, bus.DELTAS)) as listener:
            with self._lock:
                self._listener = listener
            polled_at = needed_at = time.monotonic()
            while True:
                try:
                    self._hear(listener)
                    if time.monotonic() - polled_at >= POLL_SECONDS:
                        polled_at = time.monotonic()
                        self._poll()
                    self._feed()
                except Exception as error:
                    # The next poll finds whoever was left behind.
                    logger.warning(
                        "The tail will try again: %s", error, exc_info=not isinstance(error, Error)
                    )
                    connections.close_all()
                with self._lock:
                    if self._followers:
                        needed_at = time.monotonic()
                    elif time.monotonic() - needed_at >= LINGER_SECONDS:
                        self._running, self._listener, self.drafts = False, None, {}
                        break
        connections.close_all()

    def _of(self, task_id: str) -> list[Follower]:
        with self._lock:
            return list(self._followers.get(task_id, ()))

    def _mark_behind(self, follower: Follower) -> None:
        follower.behind = True
        with self._lock:
            self._wanted.add(follower.task_id)

    def _hear(self, listener: bus.Listener) -> None:
        for channel, text in listener.receive(0 if self._wanted else POLL_SECONDS):
            if channel == bus.COMMITTED:
                for task_id in text.split():
                    for follower in self._of(task_id):
                        self._mark_behind(follower)
            else:
                for delta in msgspec.json.decode(text, type=list[Delta]):
                    self._extend_draft(delta)
                    for follower in self._of(delta.task_id):
                        follower.ring()

    def _extend_draft(self, delta: Delta) -> None:
        key = (delta.task_id, delta.thinking)
        draft = self.drafts.pop(key, None)
        if draft and draft.seq == delta.seq and draft.offset + len(draft.text) == delta.offset:
            text = (draft.text + delta.text)[-_MAX_DRAFT_CHARS:]
            delta = delta._replace(offset=delta.offset + len(delta.text) - len(text), text=text)
        self.drafts[key] = delta
        if len(self.drafts) > _MAX_DRAFTS:
            del self.drafts[next(iter(self.drafts))]

    def _poll(self) -> None:
        connection = db.current()
        with self._lock:
            task_ids = db.json_list(self._followers)
        select = (
            "SELECT CAST(id AS text), head_seq FROM noeta_stream "
            f"WHERE id IN {db.json_list_sql(connection, 'uuid')}"
        )
        for task_id, head in db.query(connection, select, (task_ids,)):
            for follower in self._of(task_id):
                if follower.behind or follower.after < head:
                    self._mark_behind(follower)

    def _feed(self) -> None:
        with self._lock:
            wanted = list(self._wanted)
        for task_id in wanted:
            # One at a time, so that a task which cannot be read holds up no other.
            with self._lock:
                self._wanted.discard(task_id)
            batches: dict[int, _Batch] = {}
            for follower in self._of(task_id):
                if follower.behind and follower.batch is None:
                    after = follower.after
                    if after not in batches:
                        batches[after] = _read(task_id, after)
                    batch = batches[after]
                    follower.behind = len(batch.frames) == BATCH_EVENTS
                    follower.after, follower.batch = batch.last, batch
                    follower.ring()


def _read(task_id: str, after: int) -> _Batch:
    """A spilled payload stays a reference, which bounds a batch's size."""
    frames: list[str] = []
    latest = None
    # From the event that the follower has already, since that may be a snapshot too.
    for row in sql.events(db.current(), task_id, after, after + BATCH_EVENTS):
        event = Envelope(task_id, *row, Unknown())  # type: ignore[call-arg]
        answerable = event.seq - (event.type == "TaskSnapshot")
        if event.seq == after:
            latest = answerable
            continue
        try:
            if event.seq != after + 1:
                raise ValueError("the event is missing")
            frames.append(msgspec.json.encode(event.as_json()).decode())
        except (ValueError, TypeError, AttributeError, OverflowError) as error:
            return _Batch(frames, after, latest, DamagedLog(task_id, after + 1, str(error)))
        after, latest = event.seq, answerable
    return _Batch(frames, after, latest, None)


tail = Tail()
