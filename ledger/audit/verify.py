"""Checking stored streams: their chains, heads, blobs and snapshots. It takes no lock."""

from collections import deque
from collections.abc import Collection, Iterator
from typing import NamedTuple

from django.db import OperationalError
from django.db.models import Exists, OuterRef

from ledger.audit import scan
from ledger.audit.inspection import Fault, Inspection
from ledger.envelope import Head
from ledger.models import Event, Stream, Tombstone

__all__ = ["Fault", "Verdict", "verify_streams", "verify_task", "without_stream"]

_REMEMBERED_BLOBS = 10_000


class Verdict(NamedTuple):
    task_id: str
    head: Head
    faults: list[Fault]


def verify_task(task_id: str) -> list[Fault]:
    """Empty if the task's record is intact, or has been purged."""
    for verdict in verify_streams([task_id]):
        return verdict.faults
    return [] if is_purged(task_id) else [Fault(task_id, None, "there is no such task")]


def verify_streams(task_ids: Collection[str] | None = None) -> Iterator[Verdict]:
    """A verdict for each of these tasks that has a stream, or for every stream."""
    # Many tasks share a plan, which is then hashed once.
    sound: set[str] = set()
    for opened in scan.opened(scan.streams(task_ids)):
        stream = opened.stream
        inspection = inspect(opened, sound)
        try:
            deque(inspection.follow(opened.rows), maxlen=0)
        except OperationalError:
            faults = [Fault(stream.task_id, None, "the database cannot read its events")]
        else:
            faults = conclude(opened, inspection)
        if len(sound) > _REMEMBERED_BLOBS:
            sound.clear()
        sound |= inspection.blobs
        # A purge may have overtaken the reading.
        if not (faults and is_purged(stream.task_id)):
            yield Verdict(stream.task_id, stream.head, faults)


def without_stream() -> Iterator[Fault]:
    """Events that belong to no stream."""
    strays = Event.objects.filter(~Exists(Stream.objects.filter(pk=OuterRef("task_id"))))
    for task_id in strays.values_list("task_id", flat=True).distinct().iterator():
        yield Fault(task_id, None, "it has events but no stream")


def is_purged(task_id: str) -> bool:
    """A purged task that has been imported again has both a tombstone and a stream."""
    return Tombstone.objects.filter(~Exists(Stream.objects.filter(pk=task_id)), pk=task_id).exists()


def inspect(opened: scan.Opened, sound: set[str]) -> Inspection:
    def fetch(digest: str) -> tuple[int, bytes] | None:
        return scan.blob(digest) if digest in opened.links else None

    return Inspection(opened.stream.task_id, opened.stream.head, fetch, sound & opened.links)


def conclude(opened: scan.Opened, inspection: Inspection) -> list[Fault]:
    """Add the checks that only a stored stream has, once all its rows have been followed."""
    stream, state = opened.stream, inspection.state
    if stream.stray_seq is not None:
        seq = stream.stray_seq if isinstance(stream.stray_seq, int) else None
        inspection.report(seq, f"an event lies outside the stream, which ends at {stream.head.seq}")
    elif state.seq == stream.head.seq and state.snapshot_seq != stream.snapshot_seq:
        inspection.report(state.snapshot_seq, "the stream does not point at its last snapshot")
    # A tree is purged and imported whole, so its tasks vouch for each other.
    if relatives := {*state.governance.subtasks, *filter(None, [state.header.parent])}:
        for task_id in sorted(relatives - {each.task_id for each in scan.streams(relatives)}):
            inspection.report(None, f"task {task_id} of its tree has been removed")
    return inspection.finish(sorted(opened.links))
