"""Idempotency keys. Each is scoped to its caller and verb, and unique in the database."""

import hashlib

from dispatch.client import checking
from dispatch.errors import Conflict
from ledger import db
from ledger.canonical import to_canonical_bytes

MAX_KEY_CHARS = 255


def claim(actor: str, verb: str, key: str, given: object, task_id: str) -> str | None:
    """Use the key in the caller's transaction. If it was used before, return that call's task."""
    key_id = _hash((actor, verb, checking.text("key", key, limit=MAX_KEY_CHARS)))
    connection, fingerprint = db.current(), _hash(given)
    insert = (
        "INSERT INTO noeta_key (id, fingerprint, task_id) VALUES (?, ?, ?) "
        "ON CONFLICT DO NOTHING RETURNING 1"
    )
    if db.query(connection, insert, (key_id, fingerprint, task_id)):
        return None
    select = "SELECT fingerprint, CAST(task_id AS text) FROM noeta_key WHERE id = ?"
    ((earlier, earlier_task),) = db.query(connection, select, (key_id,))
    if earlier != fingerprint:
        raise Conflict("This key has already been used with other input.", "key_reused")
    return str(earlier_task)


def _hash(value: object) -> str:
    return hashlib.sha256(to_canonical_bytes(value)).hexdigest()
