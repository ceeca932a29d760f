import tracemalloc

import pytest
from django.core.management import CommandError
from django.db import connection

from dispatch.models import Task
from dispatch.records.purge import purge
from ledger import content, events, log
from ledger.audit import scan
from ledger.audit.inspection import MAX_FAULTS
from ledger.audit.verify import verify_streams, verify_task
from ledger.fields import new_id
from ledger.messages import ContentRef
from ledger.models import Event, Stream
from tests.ledger.support import (
    execute,
    failed_verify,
    faults,
    finished_tree,
    last_seq,
    leased,
    new_journal,
    noeta_command,
    rewrite,
    said,
    store,
    stream_with_snapshot,
    tamper,
    triggers_lifted,
)

CHANGED = "the event does not match its hash"
MISSING = "the event is missing"
ONE = "WHERE task_id = ? AND seq = ?"
on_sqlite = pytest.mark.skipif(connection.vendor != "sqlite", reason="PostgreSQL enforces types")


@pytest.fixture(params=[2000, 4], ids=["read together", "read in pages"])
def either_reading(request, monkeypatch):
    monkeypatch.setattr(scan, "PAGE_EVENTS", request.param)


@pytest.fixture
def tree(noeta, frequent_snapshots):
    return finished_tree(noeta)


@pytest.fixture
def task(tree):
    return tree[0]


def test_an_untouched_log_has_no_faults(task, either_reading):
    assert verify_task(task) == []
    expected = f"Checked {Event.objects.count()} events in 2 tasks.\nNo faults.\n"
    assert noeta_command("verify") == expected
    assert f"{last_seq(task)} events in 1 task." in noeta_command("verify", task.upper())


EDITS = {
    "type": "TaskCancelled",
    "actor": "user:forger",
    "origin": "observer",
    "trace_id": new_id(),
    "causation_id": 999,
    "tool": "",
    "at": 1,
    "payload": "{}",
    "hash": bytes(32),
}


def test_the_edits_cover_every_column():
    columns = {field.column for field in Event._meta.concrete_fields}
    assert columns == {*EDITS, "task_id", "seq"}


@pytest.mark.parametrize("column", EDITS)
def test_an_edited_column_is_reported_at_its_event_only(task, column):
    seqs = (1, 5, last_seq(task))
    for done, seq in enumerate(seqs, 1):
        tamper(f"UPDATE noeta_event SET {column} = ? {ONE}", EDITS[column], task, seq)
        assert faults() == [(task, each, CHANGED) for each in seqs[:done]]
    assert f"Task {task}, seq 5: {CHANGED}.\n" in failed_verify()


@pytest.mark.parametrize("moved_to", [-1, 999])
def test_an_edited_seq_is_reported_at_both_places(task, moved_to, either_reading):
    tamper(f"UPDATE noeta_event SET seq = ? {ONE}", moved_to, task, 5)
    assert {seq for _, seq, _ in faults()} == {5, moved_to}


def test_an_edited_task_id_is_reported_at_both_tasks(task):
    other = new_id()
    tamper(f"UPDATE noeta_event SET task_id = ? {ONE}", other, task, 5)
    assert faults() == [(task, 5, MISSING)]
    assert f"Task {other}: it has events but no stream." in failed_verify()


@pytest.mark.parametrize("which", ["first", "middle", "last"])
def test_a_removed_event_is_reported(task, which, either_reading):
    seq = {"first": 1, "middle": 5, "last": last_seq(task)}[which]
    tamper(f"DELETE FROM noeta_event {ONE}", task, seq)
    assert faults() == [(task, seq, MISSING)]


def test_a_stream_with_no_events_left_is_one_fault(task):
    tamper("DELETE FROM noeta_event WHERE task_id = ?", task)
    assert faults() == [(task, 1, f"the events from here to seq {last_seq(task)} are missing")]


@pytest.mark.parametrize("pair", [(4, 5), (3, 11)])
def test_swapped_events_are_both_reported(task, pair, either_reading):
    with triggers_lifted():
        for old, new in ((pair[0], 0), (pair[1], pair[0]), (0, pair[1])):
            execute(f"UPDATE noeta_event SET seq = ? {ONE}", new, task, old)
    assert faults() == [(task, seq, CHANGED) for seq in pair]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"head_hash": bytes(32)}, "the stream disagrees with its head"),
        ({"head_seq": 3}, "the stream disagrees with its head"),
        ({"head_seq": 2**31 - 1}, "are missing"),
        ({"snapshot_seq": 2}, "does not point at its last snapshot"),
    ],
)
def test_an_edited_head_is_reported(task, change, cause):
    Stream.objects.filter(pk=task).update(**change)
    assert cause in verify_task(task)[0].cause


def blob_at(task, kind):
    """The first event of this type, and the blob that it brings in."""
    event = log.read(task, types=[kind])[0]
    return event.seq, event.stored.split('"hash":"')[1][:64]


@pytest.mark.parametrize(
    "kind",
    ["MessagesAppended", "ContextPlanComposed", "FileWritten", "TaskSnapshot", "spilled"],
)
@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("UPDATE noeta_blob SET data = 'edited' WHERE hash = ?", "does not match its hash"),
        ("UPDATE noeta_blob SET size = 1 WHERE hash = ?", "does not have its recorded size"),
        ("DELETE FROM noeta_link WHERE blob_id = ?", "is missing"),
    ],
)
def test_a_changed_blob_is_reported_where_it_is_first_used(tree, kind, statement, cause):
    task, kind = (tree[1], "LLMRequestFinished") if kind == "spilled" else (tree[0], kind)
    seq, digest = blob_at(task, kind)
    tamper(statement, digest)
    assert faults() == [(task, seq, f"blob {digest} {cause}")]


def test_a_shared_blob_is_reported_for_each_task_that_has_lost_it(noeta):
    first, second = finished_tree(noeta)[0], finished_tree(noeta)[0]
    seq, digest = blob_at(second, "FileWritten")
    execute("DELETE FROM noeta_link WHERE task_id = ? AND blob_id = ?", second, digest)
    assert faults() == [(second, seq, f"blob {digest} is missing")]
    tamper("UPDATE noeta_blob SET data = 'edited' WHERE hash = ?", digest)
    assert [fault[:2] for fault in faults()] == [(first, seq), (second, seq)]


def test_the_file_of_a_message_that_is_still_queued_is_checked(task):
    ref = ContentRef.of(b"queued", "text/plain")
    content.put(task, {ref: b"queued"})
    tamper("UPDATE noeta_blob SET data = 'edited' WHERE hash = ?", ref.hash)
    assert faults() == [(task, None, f"blob {ref.hash} does not match its hash")]


@pytest.mark.parametrize(
    ("change", "path"),
    [
        (lambda state: state["governance"].update(input_tokens=0), "governance.input_tokens"),
        (lambda state: state["governance"].update(usage=[]), "governance.usage"),
        (lambda state: state["runtime"].update(ending="cancelled"), "runtime.ending"),
        (lambda state: state["context"].update(anchors={"tax": 1}), "context.anchors['tax']"),
    ],
)
def test_a_snapshot_that_is_not_the_fold_is_reported_though_its_hash_is_right(db, change, path):
    task = stream_with_snapshot(change)
    cause = f"the snapshot differs from a fold from genesis at $.state.{path}"
    assert verify_task(task) == [(task, 3, cause)]


@pytest.mark.parametrize(
    "change",
    [
        lambda state: state["governance"].pop("input_tokens"),
        lambda state: state["runtime"].pop("last_usage"),
        lambda state: state["governance"].update(since_dropped=3),
    ],
)
def test_an_old_snapshot_is_compared_on_the_fields_that_it_has(db, change):
    assert verify_task(stream_with_snapshot(change)) == []


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"payload": "{"}, "the payload cannot be decoded"),
        ({"type": "AskWithdrawn", "payload": '{"ask_id":"x"}'}, "does not fit its stream"),
    ],
)
def test_a_well_hashed_event_that_cannot_be_folded_is_reported(task, columns, cause):
    rewrite(task, 3, **columns)
    ((_, seq, found),) = verify_task(task)
    assert (seq, cause in found) == (3, True)


def test_an_unknown_type_is_no_fault(task):
    rewrite(task, 3, type="SomethingNew")
    assert verify_task(task) == []


@on_sqlite
@pytest.mark.parametrize(
    "change",
    ["payload = x'00'", "hash = 'text'", "at = 'noon'", "seq = 'x'", "tool = CAST(x'ff' AS text)"],
)
def test_a_value_of_the_wrong_type_is_a_fault_of_its_task_only(task, change):
    tamper(f"UPDATE noeta_event SET {change} {ONE}", task, 5)
    assert {task_id for task_id, _, _ in faults()} == {task}


@on_sqlite
@pytest.mark.parametrize("column", ["head_seq", "head_hash", "snapshot_seq"])
def test_a_head_of_the_wrong_type_is_a_fault_of_its_task_only(task, column, tmp_path):
    execute(f"UPDATE noeta_stream SET {column} = 'x' WHERE id = ?", task)
    assert {task_id for task_id, _, _ in faults()} == {task}
    assert task in failed_verify("--write-heads", tmp_path / "heads")
    assert task in failed_verify("--heads", tmp_path / "heads")


def test_a_removed_child_is_missed_by_its_parent_and_the_task_list(tree):
    root, child = tree
    tamper("DELETE FROM noeta_event WHERE task_id = ?", child)
    execute("DELETE FROM noeta_stream WHERE id = ?", child)
    assert faults() == [(root, None, f"task {child} of its tree has been removed")]
    assert f"Task {child}: it is in the task list" in failed_verify()


def test_a_task_that_never_was_is_a_fault_and_a_purged_one_is_not(task):
    assert "there is no such task" in failed_verify(new_id())
    with pytest.raises(CommandError, match="not a task id"):
        noeta_command("verify", "1; DROP TABLE")
    purge([task], 0)
    assert verify_task(task) == []
    assert "has been purged" in noeta_command("verify", task)


def test_missing_triggers_are_mentioned(task):
    with triggers_lifted():
        assert "Triggers are off: noeta_blob_" in noeta_command("verify")


def test_appends_and_purges_during_a_run_are_no_faults(db, monkeypatch):
    monkeypatch.setattr(scan, "PAGE_EVENTS", 1)
    first, (journal, lease_id), doomed = store(new_journal()), leased(), store(new_journal())
    Task.objects.filter(pk=doomed).update(status="completed")
    verdicts = verify_streams()
    assert next(verdicts).task_id == first

    journal.record(said("Late."), 1)
    log.append(journal.batch(), lease_id)
    purge([doomed], 0)

    assert [(each.task_id, each.head.seq, each.faults) for each in verdicts] == [
        (journal.task_id, 1, [])
    ]


def test_the_faults_of_one_task_are_capped(db):
    journal = new_journal()
    for _ in range(3 * MAX_FAULTS):
        journal.record(said("Hi."), 1)
    task = store(journal)
    tamper("UPDATE noeta_event SET actor = 'x'")
    found = verify_task(task)
    assert (len(found), found[-1].cause) == (MAX_FAULTS + 1, "further faults are not listed")


def test_memory_does_not_grow_with_the_number_of_events(db, monkeypatch):
    monkeypatch.setattr(scan, "PAGE_EVENTS", 50)

    def peak_after_adding(count):
        journal = new_journal()
        for _ in range(count):
            journal.record(events.AnswerRejected("x" * 3000), 1)
        store(journal)
        tracemalloc.start()
        assert faults() == []
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    small = peak_after_adding(200)
    assert peak_after_adding(2000) < 1.5 * small
