import pytest
from django.core.management import CommandError

from dispatch.records.purge import purge
from ledger import log
from ledger.models import Stream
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
    seq_of,
    store,
    tamper,
)


@pytest.fixture
def tree(noeta):
    return finished_tree(noeta)


@pytest.fixture
def task(tree):
    return tree[0]


@pytest.fixture
def heads(task, tmp_path):
    path = tmp_path / "heads"
    noeta_command("verify", "--write-heads", path)
    return path


def test_a_log_that_has_only_grown_matches(db, tmp_path):
    (journal, lease_id), path = leased(), tmp_path / "heads"
    noeta_command("verify", "--write-heads", path)
    line = f"{journal.task_id} 1 {journal.head.hash.hex()}"
    assert path.read_text() == f"noeta-heads 1\n{line}\nend 1\n"
    journal.record(said("More."), 1)
    log.append(journal.batch(), lease_id)
    store(new_journal())
    assert "1 matched, 0 purged" in noeta_command("verify", "--heads", path)


def test_only_it_exposes_a_rewritten_chain(tree, heads):
    root, child = tree
    rewrite(root, seq_of(root, "TaskWoken"), actor="user:forger")
    assert faults() == []
    expected = f"Task {root}, seq {last_seq(root)}: the chain up to here has been rewritten."
    assert expected in failed_verify("--heads", heads)
    assert "1 matched" in noeta_command("verify", child, "--heads", heads)


def test_only_it_exposes_a_stream_cut_back_with_its_head(task, heads):
    seq = last_seq(task)
    tamper("DELETE FROM noeta_event WHERE task_id = ? AND seq = ?", task, seq)
    last = log.read(task)[-1]
    Stream.objects.filter(pk=task).update(head_seq=last.seq, head_hash=last.hash)
    assert faults() == []
    assert f"seq {seq}: the stream has been cut short" in failed_verify("--heads", heads)


def test_only_it_exposes_a_tree_removed_without_a_tombstone(task, heads):
    purge([task], 0)
    assert "0 matched, 2 purged" in noeta_command("verify", "--heads", heads)
    execute("UPDATE noeta_tombstone SET head_seq = 1 WHERE id = ?", task)
    assert f"Task {task}: the task has been removed" in failed_verify("--heads", heads)
    execute("DELETE FROM noeta_tombstone")
    assert "No faults" in noeta_command("verify")
    assert failed_verify("--heads", heads).count("has been removed") == 2


def test_a_tombstone_does_not_excuse_a_stream_that_is_still_there(task, heads):
    rewrite(task, 1, actor="user:forger")
    execute("INSERT INTO noeta_tombstone SELECT id, 999, head_hash, 0 FROM noeta_stream")
    assert "has been rewritten" in failed_verify("--heads", heads)


def test_a_damaged_file_is_refused(heads):
    first, one, two, end = heads.read_bytes().splitlines(keepends=True)
    for lines in ([], [one], [first, one, two], [first, one, end], [first, one[:-9], two, end]):
        heads.write_bytes(b"".join(lines))
        with pytest.raises(CommandError, match=r"not a file that|damaged or cut short"):
            noeta_command("verify", "--heads", heads, "--write-heads", heads.with_name("new"))
    assert list(heads.parent.iterdir()) == [heads]


def test_an_existing_file_is_never_overwritten(heads):
    with pytest.raises(CommandError, match="already exists"):
        noeta_command("verify", "--heads", heads, "--write-heads", heads)
    with pytest.raises(CommandError, match="No such file"):
        noeta_command("verify", "--heads", heads.with_name("absent"))
