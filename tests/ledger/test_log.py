"""Envelopes, appending, the ContentStore and folding a stored stream."""

import hashlib
import json

import pytest

from dispatch.models import Task
from dispatch.testing import run_until_idle
from ledger import content, events, log
from ledger.canonical import to_canonical_bytes
from ledger.envelope import EVENT_PAYLOAD_MAX_BYTES, ORIGINS, spilled_ref
from ledger.errors import DamagedLog, LeaseLost, NoSuchStream, PayloadTooLarge
from ledger.fields import new_id
from ledger.fold import fold
from ledger.messages import ContentRef
from ledger.models import Blob, Event, Link, Stream
from tests.ledger.support import (
    execute,
    finished_tree,
    leased,
    new_journal,
    rewrite,
    said,
    store,
    tamper,
)

pytestmark = pytest.mark.django_db


def test_an_envelope_comes_back_as_it_was_recorded():
    journal = new_journal()
    journal.record(said('a\x00b \\u0000 🙂 "q"'), 1_700_000_000_123_456, "plugin:é", "tool", 1, "t")
    written = list(journal.events)

    event = log.read(store(journal))[1]

    assert log.read(journal.task_id) == written
    assert (event.seq, event.type, event.causation_id) == (2, "MessagesAppended", 1)
    assert (event.actor, event.origin, event.trace_id) == ("plugin:é", "tool", journal.task_id)
    assert event.time.isoformat() == "2023-11-14T22:13:20.123456+00:00"


def test_the_hash_is_as_the_storage_format_describes_it():
    journal = new_journal()
    journal.record(said("é"), 5, "a", "llm", 1, "t")
    task, previous = store(journal), bytes(32)
    for e in log.read(task):
        header = [task, e.seq, e.type, e.actor, e.origin, e.trace_id, e.causation_id, e.tool, e.at]
        text = json.dumps(header, separators=(",", ":"), ensure_ascii=False) + e.stored
        previous = hashlib.sha256(previous + text.encode()).digest()
        assert e.hash == previous
    stream = Stream.objects.get()
    assert (stream.head_seq, stream.head_hash) == (2, previous)


def test_each_stream_numbers_its_own_events():
    writers = [leased(), leased()]
    for expected in (2, 3):
        for journal, lease_id in writers:
            assert journal.record(said("Hi."), 0) == expected
            log.append(journal.batch(), lease_id)
            journal.mark_committed()
    assert [[e.seq for e in log.read(j.task_id)] for j, _ in writers] == [[1, 2, 3]] * 2


def test_two_writers_cannot_both_extend_one_head():
    journal, lease_id = leased()
    rival = log.load(journal.task_id)
    journal.record(said("First."), 1)
    rival.record(said("Second. " * 1000), 1)
    log.append(journal.batch(), lease_id)

    with pytest.raises(LeaseLost):
        log.append(rival.batch(), lease_id)

    assert log.load(journal.task_id).head == journal.head
    assert not Blob.objects.exists()


def test_origin_is_a_closed_vocabulary():
    assert sorted(ORIGINS) == ["engine", "llm", "observer", "system", "tool"]
    journal = new_journal()
    with pytest.raises(ValueError, match="not one of the origins"):
        journal.record(said("Hi."), 1, origin="human")
    assert journal.state.seq == 1


def test_an_ordinary_task_marks_each_event_with_its_role_and_cause(noeta, owner):
    root, child = finished_tree(noeta)
    assert [(e.type, e.origin, e.actor, e.causation_id) for e in log.read(root, until=7)] == [
        ("TaskCreated", "system", f"user:{owner.pk}", None),
        ("MessagesAppended", "system", f"user:{owner.pk}", None),
        ("AgentBound", "engine", "engine", None),
        ("ContextPlanComposed", "engine", "engine", None),
        ("LLMRequestFinished", "llm", "llm", 4),
        ("ToolCallStarted", "engine", "engine", 5),
        ("MessagesAppended", "tool", "tool", 6),
    ]
    assert {event.trace_id for event in log.read(child)} == {root}


@pytest.mark.parametrize(("extra", "spills"), [("", False), ("x", True)])
def test_a_payload_spills_once_it_is_over_4096_bytes(extra, spills):
    room = EVENT_PAYLOAD_MAX_BYTES - len(to_canonical_bytes(said("")))
    payload, journal = said("é" * (room // 2) + "x" * (room % 2) + extra), new_journal()
    journal.record(payload, 1)

    event = log.read(store(journal))[1]

    assert EVENT_PAYLOAD_MAX_BYTES == 4096
    assert event.payload == payload
    body = to_canonical_bytes(payload)
    ref = ContentRef(hashlib.sha256(body).hexdigest(), 4097, "application/json")
    assert spilled_ref(event.stored) == (ref if spills else None)


def test_a_write_over_the_cap_raises_and_stores_nothing(monkeypatch):
    monkeypatch.setattr("ledger.journal.EVENT_PAYLOAD_MAX_BYTES", 10**9)
    journal, lease_id = leased()
    journal.record(said("Small."), 1)
    journal.record(said("é" * 2100), 1)
    with pytest.raises(PayloadTooLarge):
        log.append(journal.batch(), lease_id)
    with pytest.raises(PayloadTooLarge):
        store(new_journal("x" * 5000))
    assert Event.objects.count() == 1


def test_an_oversized_goal_lives_beside_the_log():
    task = store(new_journal("x" * 1_000_000))
    assert len(Event.objects.get().payload) < 200
    assert log.load(task).state.header.goal == "x" * 1_000_000


@pytest.mark.parametrize("data", [b"", bytes(range(256)) * 4000])
def test_a_body_is_stored_once_and_reached_only_through_a_link(data):
    journals = [new_journal(), new_journal()]
    refs = {journal.store(data, "image/png") for journal in journals * 2}
    tasks, stranger = list(map(store, journals)), store(new_journal())

    (ref,) = refs
    assert ref == ContentRef(hashlib.sha256(data).hexdigest(), len(data), "image/png")
    assert (Blob.objects.count(), Link.objects.count()) == (1, 2)
    assert [content.get(task, ref) for task in tasks] == [data, data]
    assert content.find(stranger, [ref.hash]) == {}


def test_many_blobs_commit_with_their_events():
    journal, lease_id = leased()
    for number in range(30):
        journal.record(said(f"{number} " * 3000), 1)
    log.append(journal.batch(), lease_id)
    assert log.load(journal.task_id).state == journal.state


def test_a_fold_to_any_seq_is_the_fold_of_the_events_so_far():
    journal = new_journal()
    for text in "abc":
        journal.record(said(text), 1)
    task = store(journal)
    texts = [[m.text for m in log.load(task, at).state.runtime.messages] for at in (0, 1, 3, 99)]
    assert texts == [[], [], ["a", "b"], ["a", "b", "c"]]
    with pytest.raises(NoSuchStream):
        log.load(new_id())


def test_an_unknown_type_is_logged_and_skipped(caplog):
    journal = new_journal()
    for text in "abc":
        journal.record(said(text), 1)
    rewrite(store(journal), 3, type="SomethingNew")

    state = fold(log.read(journal.task_id))

    assert [message.text for message in state.runtime.messages] == ["a", "c"]
    assert isinstance(log.read(journal.task_id)[2].payload, events.Unknown)
    assert state.unknown_types == {"SomethingNew"}
    assert [(r.getMessage(), r.seq) for r in caplog.records] == [
        ("Skipped an event of unknown type SomethingNew", 3)
    ]


@pytest.mark.parametrize(
    ("statement", "seq", "cause"),
    [
        ("UPDATE noeta_event SET actor = 'x' WHERE seq = 2", 2, "does not match its hash"),
        ("DELETE FROM noeta_event WHERE seq = 1", 1, "missing"),
        ("DELETE FROM noeta_event WHERE seq = 3", 3, "missing"),
        ("UPDATE noeta_stream SET head_seq = 2", 2, "disagrees with its head"),
        ("UPDATE noeta_blob SET data = 'x'", None, "does not match its hash"),
        ("DELETE FROM noeta_link", None, "missing"),
    ],
)
def test_a_damaged_stream_is_refused_by_fold_and_by_workers(statement, seq, cause):
    journal = new_journal()
    journal.record(said("x" * 5000), 1)
    journal.record(said("y"), 1)
    task = store(journal)
    tamper(statement)
    stored = execute("SELECT count(*) FROM noeta_event")

    with pytest.raises(DamagedLog, match=cause) as damage:
        log.load(task)
    run_until_idle()

    assert (damage.value.task_id, damage.value.seq) == (task, seq)
    assert "damaged" in Task.objects.get().problem
    assert execute("SELECT count(*) FROM noeta_event") == stored
