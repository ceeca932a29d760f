"""Recordings that are never made again. If one fails, mend the code; see docs/storage.md."""

import ast
import json
import shutil
import subprocess
import sys
from typing import get_args

import pytest

from dispatch.agents import Agent
from dispatch.models import Task
from dispatch.testing import ScriptedModel, run_until_idle
from ledger import events, log
from ledger.audit.compare import differences
from ledger.fold import fold
from ledger.journal import Journal
from ledger.models import Stream
from ledger.wakes import WakeEvent
from tests.ledger import golden
from tests.ledger.support import noeta_command, refund
from tests.support.processes import ROOT


def test_every_event_type_and_kind_of_wake_has_a_golden():
    tasks = [task for name in golden.NAMES for task in golden.recording(name).tasks.values()]
    payloads = [event.payload for task in tasks for event in task.events]
    wakes = {type(each.wake_event) for each in payloads if isinstance(each, events.TaskWoken)}
    assert set(map(type, payloads)) == set(events.PAYLOAD_TYPES.values())
    assert wakes == set(get_args(WakeEvent))


@pytest.mark.parametrize("name", golden.NAMES)
def test_it_folds_to_its_recorded_states_and_requests(name):
    golden.check(name)


@pytest.mark.parametrize("name", golden.NAMES)
def test_it_folds_and_exports_the_same_from_this_database(db, name, tmp_path):
    noeta_command("import", golden.FOLDER / f"{name}.jsonl")
    assert "No faults" in noeta_command("verify")
    for task_id, wanted in golden.expected(name).items():
        for seq, state in wanted["states"].items():
            assert list(differences(state, log.load(task_id, int(seq)).state)) == []
        assert all(log.request_at(task_id, int(seq))[1] for seq in wanted["digests"])
    noeta_command("export", task_id, "-o", tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == (golden.FOLDER / f"{name}.jsonl").read_bytes()


def test_a_task_that_was_waiting_then_can_finish_now(system):
    noeta_command("import", golden.FOLDER / "waiting.jsonl")
    Stream.objects.update(imported_at=None)
    noeta_command("rebuild")
    Agent("clerk", tools=[refund], model=ScriptedModel(lambda request: request.messages[-1].text))

    system.approve(system.asks().get().id)
    run_until_idle()

    assert system.state(Task.objects.get().id).answer == "refunded"


@pytest.mark.parametrize("name", golden.NAMES)
def test_an_event_of_an_unknown_type_changes_no_slice(name):
    class FromTheFuture(events.Unknown, frozen=True):
        colour: str

    task = golden.recording(name).root
    journal = Journal(task.id, task.id, task.head, fold(task.events))
    journal.record(FromTheFuture("red"), 1)

    last = golden.expected(name)[task.id]["states"][str(task.head.seq)]
    assert set(differences(last, journal.state)) == {"$.seq", "$.updated_at", "$.event_types"}


class Source:
    """A copy of the `ledger` package, to be changed as a later version might change it."""

    def __init__(self, folder):
        self.folder = folder
        shutil.copytree(ROOT / "ledger", folder / "ledger", ignore=lambda *_: ["__pycache__"])

    def edit_class(self, module, name, change):
        path = self.folder / "ledger" / f"{module}.py"
        tree = ast.parse(path.read_text())
        (found,) = [node for node in tree.body if getattr(node, "name", None) == name]
        found.body = change(found.body)
        path.write_text(ast.unparse(tree))

    def replace(self, module, old, new):
        path = self.folder / "ledger" / f"{module}.py"
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def run(self):
        command = [sys.executable, "-c", f"import runpy; runpy.run_path({golden.__file__!r}, "]
        command[-1] += "run_name='__main__')"
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True)

    def report(self):
        result = self.run()
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)


@pytest.mark.database_free
class TestLaterVersions:
    @pytest.fixture
    def source(self, tmp_path):
        return Source(tmp_path)

    def test_added_optional_fields_change_no_bytes(self, source):
        added = ast.parse("added: str | None = None").body
        for place in ("events.TaskCreated", "messages.Message", "request.Plan", "state.State"):
            source.edit_class(*place.split("."), lambda body: body + added)
        assert source.report() == golden.report()

    def test_a_dropped_field_is_ignored(self, source):
        source.replace("events", "    owner_name: str | None = None\n", "")
        source.replace("state", "    last_usage: Usage | None = None\n", "")
        source.replace("fold/conversation", "    runtime.last_usage = payload.usage\n", "")
        report, today = source.report(), golden.report()
        assert report["rewritten"] > today["rewritten"]
        assert report["usable"] == today["usable"]

    def test_an_added_event_type_changes_nothing(self, source):
        new_type = "class Noted(Payload, frozen=True):\n    text: str\n\n\n"
        source.replace("events", "PAYLOAD_TYPES: ", f"{new_type}PAYLOAD_TYPES: ")
        assert source.report() == golden.report()

    def test_a_new_counter_ages_every_snapshot(self, source):
        source.edit_class("state", "GovernanceState", lambda body: ast.parse("n: int").body + body)
        source.replace("state", "governance=GovernanceState(", "governance=GovernanceState(n=0,")
        source.replace(
            "fold/__init__", "    state.seq =", "    state.governance.n += 1; state.seq ="
        )
        report = source.report()
        assert (report["usable"], report["discarded"] > 0) == (0, True)

    @pytest.mark.parametrize(
        "change",
        [
            ("fold/accounts", "governance.iterations += 1", "governance.iterations += 2"),
            ("request", "is active:", "is on:"),
        ],
    )
    def test_a_change_of_meaning_is_caught(self, source, change):
        source.replace(*change)
        assert any(error in source.run().stderr for error in ("AssertionError", "BadExport"))
