"""Making streams by hand, and changing them as someone with the database's password could."""

import io
import json
from contextlib import contextmanager

import pytest
from django.core.management import CommandError, call_command
from django.db import connection

from dispatch import clock, toolkit
from dispatch.agents import Agent, tool
from dispatch.models import Ask, Task, Usage
from dispatch.queue import index
from dispatch.queue.claims import claim
from dispatch.testing import ScriptedModel, call, run_until_idle
from ledger import db, events, log, snapshot, sql, triggers
from ledger.audit.verify import verify_streams
from ledger.canonical import to_canonical_bytes
from ledger.envelope import GENESIS, chain_hash
from ledger.fields import new_id
from ledger.journal import JSON, Journal
from ledger.messages import Message
from ledger.messages import Usage as Tokens
from ledger.models import Event, Stream


def said(text):
    return events.MessagesAppended((Message("user", text),))


def new_journal(goal="Go."):
    task_id = new_id()
    journal = Journal(task_id, task_id)
    journal.record(events.TaskCreated("a", goal), clock.micros())
    return journal


def store(journal):
    log.create(journal.batch(), [index.insert_task(journal)])
    journal.mark_committed()
    return journal.task_id


def stream_with_snapshot(change=lambda state: None):
    """Four events with correct hashes. The snapshot at seq 3 has been through `change`."""
    journal = new_journal()
    journal.record(events.LLMRequestFinished(Message("assistant", "Hi."), "m", Tokens(7, 2)), 1)
    body = json.loads(snapshot.dump(journal.state))
    change(body["state"])
    journal.record(events.TaskSnapshot(journal.store(to_canonical_bytes(body), JSON)), 2)
    journal.record(said("More."), 3)
    return store(journal)


def leased():
    """A stored journal, and the id of the lease on it."""
    journal = new_journal()
    (lease,) = claim(new_id(), 1, root=store(journal))
    return journal, lease.lease_id


@tool(effect="read")
def echo(text: str) -> str:
    return text


@tool(effect="atomic", approval="owner")
def refund() -> str:
    return "refunded"


def finished_tree(client, secret="secret", **options):
    """A root and its child, with an upload, a written file, a spilled payload and an approval."""
    Agent("child", model=ScriptedModel([f"{secret} " * 1000]))
    script = [
        call("echo", text=secret),
        call("write", name="notes.txt", text=f"notes on {secret}"),
        call("delegate", tasks=[{"agent": "child", "goal": secret}]),
        call("refund"),
        "Done.",
    ]
    tools = [echo, refund, toolkit.write]
    Agent("parent", tools=tools, subagents=["child"], model=ScriptedModel(script))
    root = client.start("parent", secret, files=[("a.txt", f"file of {secret!r}")], **options)
    run_until_idle()
    client.approve(client.asks(root).get().id)
    run_until_idle()
    return root, Task.objects.get(parent=root).id


def seq_of(task_id, kind):
    return log.read(task_id, types=[kind])[0].seq


def execute(statement, *params):
    return db.query(db.current(), statement, params)


@contextmanager
def triggers_lifted():
    postgres = connection.vendor == "postgresql"
    for table in ("noeta_event", "noeta_blob"):
        for name in ("rows", "truncate") if postgres else ("update", "delete", "replace"):
            # PostgreSQL alters no table while the test's transaction has checks pending on it.
            connection.check_constraints() if postgres else None
            execute(f"DROP TRIGGER {table}_{name}" + f" ON {table}" * postgres)
    yield
    triggers.install(connection)


def tamper(statement, *params):
    with triggers_lifted():
        execute(statement, *params)


def rewrite(task_id, seq, **columns):
    """Change an event and recompute the rest of the chain and the head, as a forger would."""
    with triggers_lifted():
        Event.objects.filter(task=task_id, seq=seq).update(**columns)
        digest = GENESIS.hash
        for row in sql.events(db.current(), task_id, 1, log.LAST_SEQ):
            digest = chain_hash(digest, task_id, row)
            Event.objects.filter(task=task_id, seq=row[0]).update(hash=digest)
        Stream.objects.filter(pk=task_id).update(head_hash=digest)


def index_rows():
    """A time in the past says only that a task is ready."""
    tasks = list(Task.objects.order_by("id").values())
    for task in tasks:
        if task["due"] and task["due"] <= clock.now():
            task["due"] = "ready"
    asks = list(Ask.objects.order_by("id").values())
    return tasks, asks, list(Usage.objects.order_by("task_id", "day", "model").values())


def wipe_indexes():
    for table in ("noeta_task", "noeta_ask", "noeta_usage"):
        execute(f"DELETE FROM {table}")


def every_row():
    """All that the database holds, as text."""
    rows = []
    for table in connection.introspection.table_names():
        rows += [f"{table} {row!r}" for row in execute(f"SELECT * FROM {table}")]
    return sorted(rows)


def noeta_command(*arguments, out=None):
    out = out or io.StringIO()
    call_command("noeta", *map(str, arguments), stdout=out, stderr=out)
    return out.getvalue()


def faults():
    return [tuple(fault) for verdict in verify_streams() for fault in verdict.faults]


def failed_verify(*arguments):
    out = io.StringIO()
    with pytest.raises(CommandError, match=r"Found \d+ fault") as error:
        noeta_command("verify", *arguments, out=out)
    assert error.value.returncode == 1
    return out.getvalue()


def last_seq(task):
    return Stream.objects.get(pk=task).head_seq
