"""The only code that deletes from the log. `noeta purge` decides when that is safe."""

from collections.abc import Collection

from ledger import db, triggers
from ledger.audit.scan import among


def delete_streams(task_ids: Collection[str], at: int) -> None:
    """Leave a tombstone for each stream, and take along the blobs that nothing else links."""
    connection, ids = db.current(), db.json_list(task_ids)
    tombstones = f"""
        INSERT INTO noeta_tombstone (id, head_seq, head_hash, purged_at)
        SELECT id, head_seq, head_hash, ? FROM noeta_stream WHERE {among("id")}
        ON CONFLICT (id) DO NOTHING"""
    with triggers.deletes_allowed(connection):
        db.query(connection, tombstones, (at, ids))
        delete_rows("noeta_stream", "id", task_ids)
        delete_rows("noeta_event", "task_id", task_ids)
        links = f"DELETE FROM noeta_link WHERE {among('task_id')} RETURNING blob_id"
        _delete_unlinked({digest for (digest,) in db.query(connection, links, (ids,))})


def delete_rows(table: str, column: str, task_ids: Collection[str]) -> None:
    """Not through the ORM, which loads every row first if a project listens for deletions."""
    db.query(db.current(), f"DELETE FROM {table} WHERE {among(column)}", (db.json_list(task_ids),))


def _delete_unlinked(hashes: set[str]) -> None:
    if not hashes:
        return
    connection = db.current()
    if db.is_postgres(connection):
        # Waits for whoever has found a blob already stored and has yet to commit a link to it.
        db.query(connection, "LOCK TABLE noeta_blob IN SHARE ROW EXCLUSIVE MODE")
    sql = (
        f"DELETE FROM noeta_blob WHERE hash IN {db.json_list_sql(connection, 'text')} "
        "AND NOT EXISTS (SELECT 1 FROM noeta_link WHERE blob_id = hash)"
    )
    db.query(connection, sql, (db.json_list(hashes),))
