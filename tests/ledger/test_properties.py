"""What must hold of any log that the engine writes."""

import hashlib
import io
import json
import os
import subprocess
import sys

import msgspec
import pytest

from dispatch.models import Task
from ledger import content, events, log
from ledger.audit.export import export_tree
from ledger.audit.exportfile import read_export
from ledger.audit.inspection import refs_of
from ledger.audit.verify import verify_streams
from ledger.canonical import to_canonical_bytes
from ledger.envelope import EVENT_PAYLOAD_MAX_BYTES
from ledger.fold import apply, fold
from ledger.journal import Journal
from ledger.messages import ContentRef
from ledger.models import Event
from ledger.state import genesis
from tests.ledger.scenarios import Scenario
from tests.support.processes import ROOT, site_environ

SEEDS = range(int(os.environ.get("NOETA_TEST_SEEDS", "8")))
pytestmark = pytest.mark.usefixtures("frequent_snapshots")


@pytest.fixture
def live(monkeypatch):
    """The bytes of the worker's own state at each commit, by task and seq."""
    states, mark_committed = {}, Journal.mark_committed

    def note(journal):
        states[journal.task_id, journal.head.seq] = to_canonical_bytes(journal.state)
        mark_committed(journal)

    monkeypatch.setattr(Journal, "mark_committed", note)
    return states


def task_ids():
    return list(Task.objects.order_by("id").values_list("id", flat=True))


def refs_within(value):
    if isinstance(value, ContentRef):
        yield value
    elif isinstance(value, msgspec.Struct):
        yield from refs_within(msgspec.structs.astuple(value))
    elif isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from refs_within(item)


@pytest.mark.parametrize("seed", SEEDS)
def test_live_state_and_every_fold_give_the_same_bytes(seed, owner, clock, live):
    scenario = Scenario(seed, owner, clock).play()
    assert live
    requests = []

    for task_id in task_ids():
        stream, state, from_snapshots = log.read(task_id), genesis(), []
        for event in stream:
            apply(state, event)
            expected = to_canonical_bytes(state)
            assert live.pop((task_id, event.seq), expected) == expected
            assert to_canonical_bytes(log.load(task_id, event.seq).state) == expected
            if event.type == "TaskSnapshot":
                from_snapshots.append(log.load(task_id, event.seq).state)
            if event.type == "ContextPlanComposed":
                request, matches_digest = log.request_at(task_id, event.seq)
                assert matches_digest
                requests.append(request)
        for older in from_snapshots:
            assert to_canonical_bytes(fold(stream[older.seq :], older)) == expected

    assert not live
    assert all(request in requests for request in scenario.requests)


@pytest.mark.parametrize("seed", SEEDS[:4])
def test_any_log_verifies_and_exports_with_every_blob_it_names(seed, owner, clock):
    Scenario(100 + seed, owner, clock).play()
    assert [verdict.faults for verdict in verify_streams()] == [[]] * len(task_ids())

    for root in Task.objects.filter(parent=None):
        export = read_export(io.BytesIO(b"".join(export_tree(root.id))))
        assert export.tasks.keys() == {task.id for task in root.tree.all()}
        for task in export.tasks.values():
            assert to_canonical_bytes(task.state) == to_canonical_bytes(log.load(task.id).state)
            payloads = [event.payload for event in task.events]
            named = set(refs_within(payloads))
            snapshots = {p.state_ref for p in payloads if isinstance(p, events.TaskSnapshot)}
            assert named == {ref for payload in payloads for ref in refs_of(payload)} | snapshots
            assert all(task.blobs[ref.hash] == content.get(task.id, ref) for ref in named)
            assert max(len(e.stored.encode()) for e in task.events) <= EVENT_PAYLOAD_MAX_BYTES


def test_the_scenarios_reach_every_event_type(owner, clock):
    for seed in range(1000, 1020):
        Scenario(seed, owner, clock).play()
        if not (unseen := events.PAYLOAD_TYPES.keys() - {e.type for e in Event.objects.all()}):
            return
    pytest.fail(f"No scenario writes {unseen}.")


_FOLD_ELSEWHERE = """
import django, hashlib, json, sys
django.setup()
from ledger import log
from ledger.canonical import to_canonical_bytes
from ledger.fold import fold
states = [state for task in sys.argv[1:] for state in (fold(log.read(task)), log.load(task).state)]
print(json.dumps([hashlib.sha256(to_canonical_bytes(state)).hexdigest() for state in states]))
"""


def test_another_process_folds_to_the_same_bytes(transactional_db, owner, clock, live):
    Scenario(200, owner, clock).play(60)
    final = {task_id: data for (task_id, _), data in sorted(live.items())}
    elsewhere = site_environ(PYTHONHASHSEED=12345, TZ="Asia/Kathmandu", LC_ALL="C")

    output = subprocess.check_output(
        [sys.executable, "-c", _FOLD_ELSEWHERE, *final], env=elsewhere, cwd=ROOT
    )

    digests = [hashlib.sha256(data).hexdigest() for data in final.values()]
    assert json.loads(output) == [digest for digest in digests for _ in range(2)]
