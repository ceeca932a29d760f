"""The ContentStore: bodies too large for an envelope, kept once each under their SHA-256."""

import hashlib
from collections.abc import Collection

from ledger import db, sql
from ledger.errors import DamagedLog
from ledger.messages import ContentRef


def put(task_id: str, blobs: dict[ContentRef, bytes]) -> None:
    """Store and link blobs in the caller's transaction. A lease holder uses `Journal.store`."""
    sql.run_writes(db.current(), sql.blob_writes(task_id, blobs))


def find(task_id: str, hashes: Collection[str]) -> dict[str, bytes]:
    """Those of the blobs that the task links, each checked against its hash."""
    if not hashes:
        return {}
    found: dict[str, bytes] = dict(sql.linked_blobs(db.current(), task_id, list(hashes)))
    for digest, data in found.items():
        if not isinstance(data, bytes) or hashlib.sha256(data).hexdigest() != digest:
            raise DamagedLog(task_id, None, f"blob {digest} does not match its hash")
    return found


def get_all(task_id: str, hashes: Collection[str]) -> dict[str, bytes]:
    """Blobs that the log refers to, so that a missing one is damage."""
    found = find(task_id, hashes)
    for digest in hashes:
        if digest not in found:
            raise DamagedLog(task_id, None, f"blob {digest} is missing")
    return found


def get(task_id: str, ref: ContentRef) -> bytes:
    return get_all(task_id, [ref.hash])[ref.hash]
