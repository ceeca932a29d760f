import pytest

from dispatch.agents import Agent
from ledger import events, log
from ledger.canonical import restore, to_canonical_bytes
from ledger.fold import apply
from ledger.request import Plan, rebuild_request
from ledger.state import genesis
from tests.dispatch.engine.helpers import payloads, texts

GOAL = "Fetch a thousand pages"


def requests(client, task):
    """Every request that the task made, rebuilt from its log and checked against its digest."""
    state, plans = genesis(), {}
    for event in log.read(task):
        apply(state, event)
        if isinstance(composed := event.payload, events.ContextPlanComposed):
            if ref := composed.plan_ref:
                plans[ref] = restore(client.content(task, ref.hash), Plan)
            plan = plans[state.context.plan_ref]
            request, digest = rebuild_request(plan, state, composed.summarise_before)
            assert digest == composed.digest
            yield request


@pytest.mark.cluster
def test_a_thousand_turns_fit_a_small_window_and_survive_kills(cluster, noeta, tmp_path):
    Agent("marathon")
    cluster("tests.dispatch.worker.app", GATES=tmp_path, lease=1)
    task = noeta.start("marathon", GOAL)

    assert noeta.wait(task, 120).answer == "Done."
    assert [int(text.split()[0]) for text in texts(noeta, task)[2:]] == list(range(1, 1001))
    assert len(payloads(task, "StepAttemptAbandoned")) >= 3
    assert len(payloads(task, "ContextCompacted")) > 50
    for request in requests(noeta, task):
        shown = to_canonical_bytes(request).decode()
        # At a cautious three bytes a token, JSON's own keys included.
        assert len(shown) / 3 < 8000
        if request.turn and not request.summarising:
            assert all(kept in shown for kept in (GOAL, "Finish", "Never sprint."))
