"""The rows that are derived from a task's log, as writes that commit with its events."""

from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from django.contrib.auth import get_user_model

from dispatch import clock
from dispatch.queue import asks
from ledger import db
from ledger.canonical import to_canonical_bytes, to_micros
from ledger.envelope import Envelope
from ledger.events import AskOpened, AskWithdrawn
from ledger.fold.accounts import MICROS_PER_DAY
from ledger.journal import Journal
from ledger.sql import Write
from ledger.state import State

GOAL_CHARS = 2000
_PROGRESS = ("status", "waits", "reason", "problem", "updated_at", "cost", "unpriced", "tokens")
_USAGE = (
    "cost",
    "unpriced",
    "input_tokens",
    "output_tokens",
    "cached_tokens",
    "calls",
    "failures",
    "waited_micros",
)


def _insert(table: str, columns: Iterable[str]) -> str:
    names = list(columns)
    marks = ", ".join("?" * len(names))
    return f"INSERT INTO {table} ({', '.join(names)}) SELECT {marks} WHERE {{fenced}}"


_INSERT_TASK = _insert(
    "noeta_task",
    (
        *("id", "agent", "goal", "conversation", "owner_id", "parent_id", "root_id"),
        *("subject_model", "subject_pk", "imported", "created_at", "due", "crashes", *_PROGRESS),
    ),
)
_UPDATE_TASK = (
    f"UPDATE noeta_task SET due = ?, crashes = ?, {' = ?, '.join(_PROGRESS)} = ? "
    "WHERE id = ? AND {fenced}"
)
_UPSERT_USAGE = (
    f"{_insert('noeta_usage', ('task_id', 'day', 'model', *_USAGE))} ON CONFLICT "
    f"(task_id, day, model) DO UPDATE SET {', '.join(f'{n} = excluded.{n}' for n in _USAGE)}"
)
_INSERT_ASK = _insert(
    "noeta_ask", ("id", "task_id", "kind", "authority", "body", "created_at", "outcome")
)


def due_at(state: State) -> int | None:
    """When a worker should next look at a task that nobody holds, apart from wakes."""
    if state.ended:
        return None
    if state.status != "suspended":
        return clock.micros()
    deadline = state.next_deadline()
    return to_micros(deadline) if deadline else None


def reason_of(state: State) -> str:
    runtime = state.runtime
    if state.status != "suspended":
        return ""
    if runtime.stop:
        return "stopped"
    for ask in runtime.asks.values():
        return ask.kind
    for call in runtime.calls.values():
        if call.wait:
            return call.wait.on
    if runtime.retry_at:
        return "retry"
    if not runtime.awaiting_message and state.governance.has_unreported_children:
        return "children"
    return "message"


def insert_task(journal: Journal, imported: bool = False) -> Write:
    """An imported task has no local owner and is never due."""
    state = journal.state
    header, subject = state.header, None if imported else state.header.subject
    owner = None if imported else header.owner
    return Write(
        _INSERT_TASK,
        (
            journal.task_id,
            header.agent,
            header.goal[:GOAL_CHARS].replace("\0", "\ufffd"),
            bool(header.conversation),
            owner and get_user_model()._meta.pk.get_db_prep_value(owner, db.current()),
            header.parent,
            journal.trace_id,
            subject.model if subject else "",
            subject.pk if subject else "",
            imported,
            state.created_at,
            None if imported else due_at(state),
            state.runtime.crashes,
            *_progress(state),
        ),
    )


def update_task(journal: Journal, due: int | None, crashes: int) -> Write:
    return Write(_UPDATE_TASK, (due, crashes, *_progress(journal.state), journal.task_id))


def usage(journal: Journal, since: int = 0) -> list[Write]:
    """The usage lines that may have changed since the instant `since`."""
    return [
        Write(
            _UPSERT_USAGE,
            (
                *(journal.task_id, line.day, line.model, _dollars(line.cost)),
                *[getattr(line, name) for name in _USAGE[1:]],
            ),
        )
        for line in journal.state.governance.usage
        if line.day >= since // MICROS_PER_DAY - 1
    ]


def ask_changes(events: Iterable[Envelope]) -> list[Write]:
    """A decision needs no write here, since it closed the row when it was accepted."""
    writes: dict[str, Write] = {}
    for event in events:
        payload = event.payload
        if type(payload) is AskOpened:
            ask = payload.ask
            body = to_canonical_bytes(ask).decode()
            row = (ask.id, event.task_id, ask.kind, ask.authority, body, event.at, "")
            writes[ask.id] = Write(_INSERT_ASK, row)
        elif type(payload) is AskWithdrawn:
            # One statement cannot update a row that it inserts.
            if opened := writes.get(payload.ask_id):
                writes[payload.ask_id] = Write(_INSERT_ASK, (*opened.params[:-1], "withdrawn"))
            else:
                writes[payload.ask_id] = asks.close(payload.ask_id, "withdrawn")
    return list(writes.values())


def _progress(state: State) -> tuple[Any, ...]:
    governance = state.governance
    return (
        state.status,
        db.json_list(state.waits()) if state.status == "suspended" else "[]",
        reason_of(state),
        "",
        state.updated_at,
        _dollars(governance.cost),
        governance.unpriced,
        governance.input_tokens + governance.output_tokens,
    )


def _dollars(amount: Decimal) -> str:
    return f"{amount:.9f}"
