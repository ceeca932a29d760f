import pytest
from django.core.management import CommandError
from django.db import IntegrityError, transaction

from dispatch.agents import Agent
from dispatch.client import Client, NotFound
from dispatch.models import Key, Task, Wake
from dispatch.queue import wakes
from dispatch.queue.claims import claim
from dispatch.testing import ScriptedModel, call, run_until_idle
from ledger import content, db, log, sql
from ledger.fields import new_id
from ledger.messages import ContentRef
from ledger.models import Blob, Event, Stream, Tombstone
from ledger.wakes import MessageSent
from tests.ledger.support import every_row, execute, finished_tree, noeta_command, refund, tamper

DAY = 86_400


def remaining():
    return set(Stream.objects.values_list("pk", flat=True))


def mentions(text):
    return [row for row in every_row() if text in row]


@pytest.fixture
def open_tree(noeta):
    """A root that waits for a child that waits for an approval, and the statuses they end with."""
    endings = []

    def note(ctx, state):
        endings.append(state.status)

    Agent("clerk", tools=[refund], model=ScriptedModel([call("refund")]), on_finish=note)
    script = [call("delegate", tasks=[{"agent": "clerk", "goal": "secret"}])]
    Agent("boss", subagents=["clerk"], model=ScriptedModel(script), on_finish=note)
    root = noeta.start("boss", "secret")
    run_until_idle()
    return root, endings


def test_nothing_changes_without_confirmation(noeta, open_tree):
    root, _ = finished_tree(noeta)
    before = every_row()

    output = noeta_command("purge", "--owner", "owner")

    assert every_row() == before
    assert f"{root}  parent  2 tasks, " in output
    summary = f"Would remove 2 trees: 4 tasks, {Event.objects.count()} events, 2 open"
    assert summary in output


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ([], "Name tasks"),
        (["--owner", "nobody"], "no user 'nobody'"),
        (["--owner", ""], "no user ''"),
        (["--owner-id", "x"], "not a user's primary key"),
        (["--older-than", "-1"], "not a number between"),
        (["--older-than", "nan"], "not a number between"),
        (["--older-than", "1w"], "not a number between"),
        (["--owner-id", "9" * 30], "not a user's primary key"),
        ([new_id()], "There is no task"),
    ],
)
def test_a_bad_choice_removes_nothing(noeta, arguments, reason):
    tasks = finished_tree(noeta)
    with pytest.raises(CommandError, match=reason):
        noeta_command("purge", *arguments, "--confirm")
    assert remaining() == set(tasks)


def test_only_tombstones_are_left_of_a_tree(noeta, frequent_snapshots):
    kept = finished_tree(noeta, "public")
    others = set(every_row())
    root, child = finished_tree(noeta, key="k")
    heads = set(Stream.objects.exclude(pk__in=kept).values_list("id", "head_seq", "head_hash"))
    assert mentions("secret")

    assert "Removed 1 tree of 2 tasks." in noeta_command("purge", child, "--confirm")

    assert not mentions("secret")
    tables = {row.split()[0] for row in others ^ set(every_row())}
    assert tables - {"sqlite_sequence"} == {"noeta_tombstone"}
    assert set(Tombstone.objects.values_list("id", "head_seq", "head_hash")) == heads
    assert "No faults" in noeta_command("verify")
    with pytest.raises(NotFound):
        noeta.state(root)
    with pytest.raises(IntegrityError), transaction.atomic():
        execute("DELETE FROM noeta_event")


def test_age_takes_only_trees_that_have_wholly_ended_long_ago(noeta, clock, open_tree, tmp_path):
    old, archived = finished_tree(noeta), finished_tree(noeta)
    noeta_command("export", archived[0], "-o", tmp_path / "file")
    noeta_command("purge", archived[0], "--confirm")
    noeta.cancel(Task.objects.get(parent=open_tree[0]).id)
    run_until_idle()
    clock.advance(31 * DAY)
    finished_tree(noeta)
    noeta_command("import", tmp_path / "file")
    before = remaining()

    noeta_command("purge", "--older-than", "30", "--confirm")
    assert before - remaining() == set(old)

    clock.advance(31 * DAY)
    noeta_command("purge", "--older-than", "30", "--confirm")
    assert set(Task.objects.values_list("root", flat=True)) == {open_tree[0]}


def test_conditions_narrow_each_other(noeta, make_user, open_tree):
    own, _ = finished_tree(noeta), finished_tree(Client(make_user("bob", "start_task")))
    before = remaining()
    noeta_command("purge", "--owner", "owner", "--older-than", "0", "--confirm")
    assert before - remaining() == set(own)


def test_an_owners_open_tasks_are_cancelled_first_even_with_no_worker(noeta, make_user, open_tree):
    root, endings = open_tree
    noeta.send(root, "secret, and queued", files=[("a.txt", "secret file")], key="k")
    others = Client(make_user("bob", "start_task")).start("clerk", "Not yet run.")

    noeta_command("purge", "--owner", "owner", "--confirm")

    assert endings == ["cancelled", "cancelled"]
    assert remaining() == {others}
    assert Task.objects.get().status == "pending"
    assert not mentions("secret")


def test_a_deleted_users_tasks_are_found_in_the_log(noeta, owner, system):
    finished_tree(noeta, "secret " * 1000)
    kept, pk = system.start("child", "Nobody's."), owner.pk
    owner.delete()
    noeta_command("purge", "--owner-id", pk, "--confirm")
    assert remaining() == {kept}


def test_a_damaged_open_task_can_be_purged(open_tree):
    tamper("UPDATE noeta_event SET payload = 'secret' WHERE seq = 3")
    noeta_command("purge", open_tree[0], "--confirm")
    assert not mentions("secret")


def test_a_tree_that_a_worker_holds_is_cancelled_and_left(noeta, open_tree):
    root, _ = open_tree
    before = remaining()
    finished_tree(noeta)
    noeta.interrupt(root)
    assert claim(new_id(), 1)

    with pytest.raises(CommandError, match=f"Cancelled, but still running: {root}"):
        noeta_command("purge", "--owner", "owner", "--confirm", "--wait", "0")
    assert remaining() == before

    Stream.objects.exclude(lease_id=None).update(lease_expires_at=1)
    noeta_command("purge", root, "--confirm", "--wait", "0")
    assert not remaining()


def test_a_fork_survives_its_source(noeta):
    Agent("a", model=ScriptedModel(lambda request: request.messages[0].files[0].excerpt))
    source = noeta.start("a", "Read.", conversation=True, files=[("a.txt", "shared")])
    run_until_idle()
    noeta.send(source, "secret", files=[("b.txt", "secret file")])
    run_until_idle()
    fork = noeta.fork(source, noeta.messages(source)[2].seq)

    noeta_command("purge", source, "--confirm")
    noeta.send(fork, "Again.")
    run_until_idle()

    assert not mentions("secret")
    assert noeta.state(fork).answer == "shared"
    assert content.get(fork, log.load(fork).state.context.files["a.txt"].ref) == b"shared"
    assert "No faults" in noeta_command("verify")


def test_what_a_racing_caller_left_is_swept_by_the_next_purge(noeta):
    root, _ = finished_tree(noeta)
    noeta_command("purge", root, "--confirm")
    content.put(root, {ContentRef.of(b"secret", "text/plain"): b"secret"})
    sql.run_writes(db.current(), [wakes.insert(root, MessageSent("secret"), wakes.Sender("x"))])
    Key.objects.create(id="k", task_id=root)
    run_until_idle()

    noeta_command("purge", "--older-than", "30", "--confirm")

    assert [model.objects.count() for model in (Wake, Key, Blob)] == [0, 0, 0]
