"""`noeta export` and `noeta import`."""

import csv
import hashlib
import io
import json
import subprocess
import sys
from decimal import Decimal

import pytest
from django.core.management import CommandError

from dispatch.agents import Agent
from dispatch.client import Conflict, NotFound
from dispatch.models import Ask, Task, Usage
from dispatch.queue import wakes
from dispatch.records.purge import purge
from dispatch.testing import ScriptedModel, call, run_until_idle
from ledger import db, events, log, sql
from ledger.audit.export import export_tree
from ledger.audit.exportfile import BadExport, read_export
from ledger.audit.spreadsheet import as_text
from ledger.canonical import to_canonical_bytes
from ledger.fields import new_id
from ledger.journal import Journal
from ledger.messages import Message
from ledger.messages import Usage as Tokens
from ledger.models import Event
from ledger.wakes import Resume
from tests.ledger.support import (
    every_row,
    finished_tree,
    index_rows,
    new_journal,
    noeta_command,
    refund,
    store,
    tamper,
    wipe_indexes,
)
from tests.support.processes import ROOT, site_environ


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tree.jsonl"


@pytest.fixture
def exported(noeta, path, frequent_snapshots):
    """The root of a tree that is in the file and no longer in the database."""
    root, child = finished_tree(noeta)
    noeta_command("export", child, "-o", path)
    purge([root], 0)
    return root


def folded(task_id):
    return to_canonical_bytes(log.load(task_id).state)


def refused(path, reason, *options):
    before = every_row()
    with pytest.raises(CommandError, match=reason):
        noeta_command("import", path, *options)
    assert every_row() == before


def resealed(lines):
    """A file with a correct checksum, whatever its lines say."""
    body = b"".join(json.dumps(line).encode() + b"\n" for line in lines if line["line"] != "end")
    return body + b'{"line":"end","sha256":"%s"}\n' % hashlib.sha256(body).hexdigest().encode()


def test_a_tree_goes_to_another_database_and_back_unchanged(
    noeta, path, tmp_path, frequent_snapshots
):
    tasks = finished_tree(noeta, "a\x00b 🙂\u2028")
    states = list(map(folded, tasks))
    noeta_command("export", tasks[0], "-o", path)
    assert path.stat().st_mode & 0o777 == 0o600
    elsewhere = site_environ(DATABASE_URL=f"sqlite:///{tmp_path}/other", NOETA_HOME=tmp_path)
    script = (
        "import django, sys; django.setup()\n"
        "from django.core.management import call_command as run\n"
        "run('migrate', verbosity=0)\n"
        "run('noeta', 'import', sys.argv[1], stdout=sys.stderr)\n"
        "run('noeta', 'verify', stdout=sys.stderr)\n"
        "run('noeta', 'export', sys.argv[2])"
    )

    back = subprocess.check_output(
        [sys.executable, "-c", script, path, tasks[0]], env=elsewhere, cwd=ROOT
    )

    assert back == path.read_bytes()
    purge(tasks[:1], 0)
    assert f"in 2 tasks. The root is {tasks[0]}." in noeta_command("import", path)
    assert list(map(folded, tasks)) == states
    assert "No faults" in noeta_command("verify")


@pytest.mark.database_free
def test_a_dash_is_a_pipe(noeta, capfdbinary, monkeypatch):
    root, _ = finished_tree(noeta)
    before = folded(root)
    noeta_command("export", root, "-o", "-")
    purge([root], 0)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(capfdbinary.readouterr().out)))
    noeta_command("import", "-")
    assert folded(root) == before


def test_the_reader_needs_no_django(exported, path):
    script = (
        "import sys; from ledger.audit.exportfile import read_export\n"
        "print(read_export(sys.argv[1]).root.state.answer, 'django' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script, path], cwd=ROOT, text=True)
    assert output == "Done. False\n"


@pytest.mark.parametrize("started", [False, True])
def test_an_imported_task_is_only_a_record_even_after_rebuild(noeta, system, owner, path, started):
    Agent("a", tools=[refund], model=ScriptedModel([call("refund"), "Done."]))
    task = noeta.start("a", "Go.", subject=owner)
    if started:
        run_until_idle()
    noeta_command("export", task, "-o", path)
    purge([task], 0)
    noeta_command("import", path)
    rows, state = index_rows(), folded(task)
    wipe_indexes()
    noeta_command("rebuild")

    assert index_rows() == rows
    row = Task.objects.get()
    assert (row.imported, row.owner, row.due, row.subject_pk) == (True, None, None, "")
    assert not Ask.objects.exists()
    with pytest.raises(NotFound):
        noeta.state(task)
    inputs = {"send": ["Hi."], "signal": ["paid"], "rewind": [2], "fork": [2]}
    for verb in (*inputs, "interrupt", "cancel", "resume"):
        with pytest.raises(Conflict, match="only a record"):
            getattr(system, verb)(task, *inputs.get(verb, []))
    Task.objects.update(due=1, imported=False)
    sql.run_writes(db.current(), [wakes.insert(task, Resume(), wakes.Sender("system"))])
    run_until_idle()
    assert folded(task) == state


def test_a_task_that_is_already_here_is_refused(exported, path):
    noeta_command("import", path)
    refused(path, f"Task {exported} is already here")


def test_a_file_cut_short_anywhere_is_refused(exported, path):
    whole = path.read_bytes()
    line_ends = [at + 1 for at in range(len(whole) - 1) if whole[at] == ord("\n")]
    for size in [*line_ends, *range(100, len(whole) - 1, 997)]:
        with pytest.raises(BadExport, match="cut short"):
            read_export(io.BytesIO(whole[:size]))
    path.write_bytes(whole[:-20])
    refused(path, "cut short")


def test_a_file_with_any_byte_changed_is_refused(exported, path):
    whole = path.read_bytes()
    for at in range(0, len(whole), 101):
        changed = whole[:at] + bytes([whole[at] ^ (1 << at % 8)]) + whole[at + 1 :]
        with pytest.raises(BadExport):
            read_export(io.BytesIO(changed))
    path.write_bytes(whole.replace(b"user:", b"User:", 1))
    refused(path, "does not match its checksum")


def nth(lines, kind, index=0):
    return [line for line in lines if line["line"] == kind][index]


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (lambda lines: nth(lines, "event", 4).update(actor="x"), "seq 5: the event does not match"),
        (lambda lines: lines.remove(nth(lines, "event", 4)), "seq 5: the event is missing"),
        (lambda lines: lines.remove(nth(lines, "blob")), "is missing"),
        (lambda lines: nth(lines, "blob").update(data="AAAA"), "does not match its hash"),
        (lambda lines: nth(lines, "task").update(head_hash="0" * 64), "disagrees with its head"),
        (lambda lines: nth(lines, "task").update(id="../x"), "Line 2 is damaged"),
        (lambda lines: nth(lines, "event").update(actor="\0"), "Line 3 is damaged"),
        (lambda lines: nth(lines, "event").update(at=2**62), "Line 3 is damaged"),
        (lambda lines: lines.remove(nth(lines, "task")), "an event before its first task"),
        (lambda lines: lines[0].update(format=2), "has format 2"),
        (lambda lines: lines[0].update(root=new_id()), "does not belong"),
        (lambda lines: lines.extend(lines[1:]), "does not belong"),
        (lambda ls: ls.__delitem__(slice(ls.index(nth(ls, "task", 1)), None)), "tree is missing"),
    ],
)
def test_a_correct_checksum_hides_nothing(exported, path, edit, reason):
    lines = list(map(json.loads, path.read_bytes().splitlines()))
    edit(lines)
    path.write_bytes(resealed(lines))
    refused(path, reason)


@pytest.mark.parametrize("data", [b"", b"\x1f\x8b\xff" * 5000, b'{"a":1}\n', b"[" * 5000])
def test_another_kind_of_file_is_refused(db, path, data):
    refused(path, "No such file")
    path.write_bytes(data)
    refused(path, "not a file that `noeta export` wrote")


def test_an_oversized_or_doubled_file_is_refused(exported, path):
    refused(path, "over the limit", "--max-mib", "0.001")
    with path.open("rb") as stream, pytest.raises(BadExport, match="over the limit"):
        read_export(stream, path.stat().st_size - 1)
    path.write_bytes(path.read_bytes() * 2)
    refused(path, "goes on after its last line")


@pytest.mark.parametrize("cost", ["NaN", "1e30"])
def test_a_cost_that_would_break_the_task_list_is_refused(system, path, cost):
    journal = new_journal()
    reply = events.LLMRequestFinished(Message("assistant", ""), "m", Tokens(1, 1), Decimal(cost))
    journal.record(reply, 1)
    with db.atomic():
        log.create(journal.batch())
        path.write_bytes(b"".join(export_tree(journal.task_id)))
        db.current().set_rollback(True)
    refused(path, "cannot be stored")


def test_a_damaged_or_absent_tree_leaves_no_file(noeta, path):
    root, child = finished_tree(noeta)
    tamper("UPDATE noeta_event SET actor = 'x' WHERE task_id = ? AND seq = 3", child)
    attempts = {root: f"Task {child}, seq 3", new_id(): "no such task"}
    for task, reason in attempts.items():
        with pytest.raises(CommandError, match=reason):
            noeta_command("export", task, "-o", path)
    with pytest.raises(CommandError, match="Name a task"):
        noeta_command("export", "-o", path)
    tamper("UPDATE noeta_event SET at = ?", 2**62)
    with pytest.raises(CommandError, match="A row is damaged"):
        noeta_command("export", "--csv", "events", "-o", path)
    assert list(path.parent.iterdir()) == []


def table(path, *arguments):
    path.unlink(missing_ok=True)
    noeta_command("export", *arguments, "-o", path)
    assert path.read_bytes().startswith(b"\xef\xbb\xbf")
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_csv_holds_every_event_and_usage_line(noeta, path):
    root, child = finished_tree(noeta, 'é, "q"\n')
    finished_tree(noeta)

    assert len(table(path, "--csv", "events")) == Event.objects.count()
    assert [
        (row["task_id"], int(row["seq"]), row["time"], row["payload"], row["hash"])
        for row in table(path, child, "--csv", "events")
    ] == [
        (event.task_id, event.seq, event.time.isoformat(), event.stored, event.hash.hex())
        for event in log.read(root) + log.read(child)
    ]
    first = table(path, root, "--csv", "usage")[0]
    assert (first["agent"], first["owner"], first["calls"]) == ("parent", "owner", "5")
    assert first["day"] == log.read(root)[-1].time.date().isoformat()


@pytest.mark.parametrize(
    "text", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", " =1", "＝1", "007", "1e5", "'a"]
)
def test_text_stays_text_in_a_spreadsheet(make_user, path, text):
    task_id, user = new_id(), make_user("ann")
    type(user).objects.update(username=text)
    journal = Journal(task_id, task_id)
    journal.record(events.TaskCreated(text, text, owner=str(user.pk)), 1, actor=text, tool=text)
    store(journal)
    counts = dict.fromkeys(["unpriced", "input_tokens", "output_tokens", "cached_tokens"], 0)
    Usage.objects.create(
        task_id=task_id, day=0, model=text, cost=1, calls=1, failures=0, waited_micros=5, **counts
    )

    (event,), (usage,) = table(path, "--csv", "events"), table(path, "--csv", "usage")

    cells = [event["actor"], event["tool"], usage["agent"], usage["owner"], usage["model"]]
    assert cells == [f"'{text}"] * 5
    assert (usage["cost"], usage["waited_seconds"]) == ("1.000000000", "0.000005")


def test_ordinary_words_are_left_alone():
    assert [as_text(text) for text in ("user:1", "Émile", None)] == ["user:1", "Émile", ""]
