"""The one decision that an ask takes. Whoever sets the row's outcome first has made it."""

from dispatch.queue import wakes
from ledger import db, sql
from ledger.sql import Write
from ledger.wakes import AskDecided


def _closing(wait: bool) -> str:
    # A worker never waits for a row that a project's slow transaction may hold.
    skip = "" if wait or not db.is_postgres(db.dialect()) else " FOR UPDATE SKIP LOCKED"
    return (
        "UPDATE noeta_ask SET outcome = ? "
        f"WHERE outcome = '' AND id = (SELECT id FROM noeta_ask WHERE id = ?{skip})"
    )


def decide(task_id: str, decision: AskDecided, sender: wakes.Sender, wait: bool = True) -> bool:
    """Close the ask and wake its task, in the caller's transaction. False if it was closed."""
    connection = db.current()
    if not db.query(
        connection, f"{_closing(wait)} RETURNING 1", (decision.outcome, decision.ask_id)
    ):
        return False
    sql.run_writes(connection, [wakes.insert(task_id, decision, sender)])
    return True


def close(ask_id: str, outcome: str) -> Write:
    return Write(f"{_closing(wait=False)} AND {{fenced}}", (outcome, ask_id))
