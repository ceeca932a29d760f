"""Hints that a process has yet to publish, gathered so that they cost a commit nothing."""

import itertools
import threading
from collections import deque

import msgspec

from ledger import bus

_IDS_PER_HINT = bus.MAX_TEXT_BYTES // 37
# JSON spends at most six bytes on a character.
_CHARS_PER_DELTA = (bus.MAX_TEXT_BYTES - 100) // 6


class Outbox:
    def __init__(self) -> None:
        self.filled = threading.Event()
        self._hints: deque[tuple[str, str]] = deque()
        self._deltas: deque[bus.Delta] = deque()

    def add(self, channel: str, task_id: str) -> None:
        self._hints.append((channel, task_id))
        if not self.filled.is_set():
            self.filled.set()

    def add_delta(self, delta: bus.Delta) -> None:
        self._deltas.append(delta)
        if not self.filled.is_set():
            self.filled.set()

    def flush(self) -> None:
        self.filled.clear()
        hints = sorted({self._hints.popleft() for _ in range(len(self._hints))})
        for channel, group in itertools.groupby(hints, lambda hint: hint[0]):
            ids = [task_id for _, task_id in group]
            for start in range(0, len(ids), _IDS_PER_HINT):
                bus.publish(channel, " ".join(ids[start : start + _IDS_PER_HINT]))
        packet: list[bytes] = []
        for piece in self._encoded_deltas():
            if sum(map(len, packet)) + len(packet) + len(piece) > bus.MAX_TEXT_BYTES:
                _publish_deltas(packet)
                packet = []
            packet.append(piece)
        if packet:
            _publish_deltas(packet)

    def _encoded_deltas(self) -> list[bytes]:
        drafts: dict[tuple[str, int, bool], list[bus.Delta]] = {}
        for _ in range(len(self._deltas)):
            delta = self._deltas.popleft()
            drafts.setdefault(delta[:3], []).append(delta)
        pieces = []
        for key, deltas in drafts.items():
            text, offset = "".join(delta.text for delta in deltas), deltas[0].offset
            for start in range(0, len(text), _CHARS_PER_DELTA):
                piece = bus.Delta(*key, offset + start, text[start : start + _CHARS_PER_DELTA])
                pieces.append(msgspec.json.encode(piece))
        return pieces


def _publish_deltas(pieces: list[bytes]) -> None:
    bus.publish(bus.DELTAS, f"[{b','.join(pieces).decode()}]")
