import json

import pytest

from dispatch.agents import Agent
from dispatch.testing import ScriptedModel, call, run_until_idle
from ledger import content, log, snapshot
from ledger.errors import DamagedLog
from ledger.fold import fold
from tests.ledger.support import echo, stream_with_snapshot, tamper

pytestmark = pytest.mark.django_db


@pytest.fixture
def folded_seqs(monkeypatch):
    """The events that `log.load` has handed to fold."""
    seqs, apply = [], log.apply
    monkeypatch.setattr(log, "apply", lambda state, e: (seqs.append(e.seq), apply(state, e)))
    return seqs


def test_a_snapshot_is_an_ordinary_event_that_saves_folding_what_came_before(folded_seqs):
    task = stream_with_snapshot()
    assert json.loads(log.read(task)[2].stored).keys() == {"state_ref"}
    assert log.load(task).state == fold(log.read(task))
    assert folded_seqs == [3, 4]


def test_a_snapshot_from_before_an_accumulating_field_is_discarded(folded_seqs):
    task = stream_with_snapshot(lambda state: state["governance"].pop("input_tokens"))
    assert log.load(task).state.governance.input_tokens == 7
    assert folded_seqs == [1, 2, 3, 4]


def test_a_snapshot_with_a_field_that_has_since_been_dropped_is_used(folded_seqs):
    task = stream_with_snapshot(lambda state: state["governance"].update(retired=[1]))
    assert log.load(task).state == fold(log.read(task))
    assert folded_seqs == [3, 4]


def test_no_worker_acts_on_a_snapshot_whose_hash_is_wrong(system):
    task = stream_with_snapshot()
    body = content.get(task, log.read(task)[2].payload.state_ref)
    tamper("UPDATE noeta_blob SET data = ?", body.replace(b'"input_tokens":7', b'"input_tokens":0'))
    run_until_idle()

    with pytest.raises(DamagedLog, match="does not match its hash"):
        log.load(task)
    assert "damaged" in system.task(task).problem
    assert len(log.read(task)) == 4


def test_the_engine_takes_snapshots_that_do_not_copy_the_conversation(noeta, monkeypatch):
    monkeypatch.setattr(snapshot, "EVENTS_PER_SNAPSHOT", 100)
    script = [*(call("echo", text=f"{n} " * 300) for n in range(150)), "Done."]
    Agent("a", tools=[echo], model=ScriptedModel(script))
    task = noeta.start("a", "Go.")
    run_until_idle()

    sizes = [event.payload.state_ref.size for event in log.read(task, types=["TaskSnapshot"])]
    assert len(sizes) >= 3
    assert max(sizes) < 4000
    assert len(noeta.state(task).runtime.messages) == 302
