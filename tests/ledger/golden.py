"""Checking the golden recordings, without Django, so that a changed copy of `ledger` can run it.

goldens/NAME.jsonl is an export file. NAME.json holds, for each of its tasks, the states that it
folded to when it was recorded, by seq and with unset fields as null, and its requests' digests.
"""

import json
from pathlib import Path

from ledger import events, snapshot
from ledger.audit.compare import differences
from ledger.audit.exportfile import read_export
from ledger.canonical import restore, to_canonical_bytes
from ledger.envelope import spilled_ref
from ledger.fold import apply
from ledger.request import Plan, rebuild_request
from ledger.state import genesis

FOLDER = Path(__file__).parent / "goldens"
NAMES = sorted(path.stem for path in FOLDER.glob("*.jsonl"))


def recording(name):
    """Reading it verifies its hashes, and its snapshots against a fold from genesis."""
    return read_export(FOLDER / f"{name}.jsonl")


def expected(name):
    return json.loads((FOLDER / f"{name}.json").read_bytes())


def check(name):
    for task in recording(name).tasks.values():
        wanted, state, digests = expected(name)[task.id], genesis(), {}
        for event in task.events:
            apply(state, event)
            if recorded := wanted["states"].pop(str(event.seq), None):
                assert not (paths := list(differences(recorded, state))), (name, event.seq, paths)
            if isinstance(event.payload, events.ContextPlanComposed):
                plan = restore(task.blobs[state.context.plan_ref.hash], Plan)
                _, digest = rebuild_request(plan, state, event.payload.summarise_before)
                digests[str(event.seq)] = digest
        assert not wanted["states"]
        assert digests == wanted["digests"], name


def report():
    """Check them all, and count the payloads whose bytes this code would write differently."""
    rewritten = usable = discarded = 0
    for name in NAMES:
        check(name)
        for task in recording(name).tasks.values():
            for event in task.events:
                ref = spilled_ref(event.stored)
                stored = task.blobs[ref.hash] if ref else event.stored.encode()
                rewritten += to_canonical_bytes(event.payload) != stored
                if isinstance(event.payload, events.TaskSnapshot):
                    is_usable = bool(snapshot.parse(task.blobs[event.payload.state_ref.hash]))
                    usable, discarded = usable + is_usable, discarded + (not is_usable)
    return {"rewritten": rewritten, "usable": usable, "discarded": discarded}


if __name__ == "__main__":
    print(json.dumps(report()))
