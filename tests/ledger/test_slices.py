"""The four slices: what each holds, and who may change it."""

from decimal import Decimal

import pytest

from dispatch import policy
from dispatch.agents import Agent
from dispatch.providers.base import Price, Reply
from dispatch.testing import ScriptedModel, call, run_until_idle
from ledger import content, log
from ledger.canonical import restore, to_canonical_bytes
from ledger.events import PAYLOAD_TYPES
from ledger.fold import apply
from ledger.fold.table import HANDLERS
from ledger.messages import Thinking, Usage
from ledger.models import Stream
from ledger.request import Plan
from ledger.state import genesis
from ledger.values import TaskStatePatch, Todo
from tests.ledger.scenarios import Scenario
from tests.ledger.support import echo, execute, finished_tree, refund


def test_every_event_type_has_a_handler():
    assert HANDLERS.keys() == PAYLOAD_TYPES.keys()


def test_runtime_context_and_governance_follow_the_replies(noeta):
    thought = (Thinking("Hm.", "{}"),)
    script = [
        Reply("", (call("echo", text="x"),), thought, Usage(100, 10)),
        Reply("Done.", usage=Usage(250, 5, cache_read_tokens=50)),
    ]
    Agent("a", "Be brief.", tools=[echo], model=ScriptedModel(script, price=Price(10, 100)))
    task = noeta.start("a", "Go.")
    run_until_idle()

    state = noeta.state(task)
    runtime, context, governance = state.runtime, state.context, state.governance
    assert [message.role for message in runtime.messages] == [
        "user",
        "assistant",
        "tool",
        "assistant",
    ]
    assert (runtime.last_input_tokens, runtime.last_usage) == (250, script[1].usage)
    assert runtime.last_transition == "TaskCompleted"
    assert restore(content.get(task, context.plan_ref), Plan).instructions == "Be brief."
    assert [turn.blocks for turn in context.thinking.values()] == [thought]
    assert runtime.messages[1].thinking is None
    assert (governance.cost, governance.iterations, governance.tool_calls) == (
        Decimal("0.005"),
        2,
        1,
    )
    assert (governance.input_tokens, governance.output_tokens) == (350, 15)


def test_governance_keeps_denials_subtask_results_and_provenance(noeta):
    root, child = finished_tree(noeta)
    subtask = noeta.state(root).governance.subtasks[child]
    assert (subtask.status, subtask.spend) == ("completed", noeta.state(child).governance.spend)

    agent = Agent("a", tools=[refund], model=ScriptedModel([call("refund"), "Sorry."]))
    task = noeta.start(agent, "Go.")
    run_until_idle()
    noeta.deny(noeta.asks().get().id, "Too much.")
    run_until_idle()
    governance = noeta.state(task).governance
    assert [(each.tool, each.reason) for each in governance.denials] == [("refund", "Too much.")]
    assert (governance.definition, governance.model) == (agent.definition, "scripted")


def test_a_policy_changes_its_slice_only_through_a_recorded_patch(noeta):
    patch = TaskStatePatch("New goal", "two", (Todo("a", "done"),), ("Chose a.",), ("tax",))

    def decide(view):
        with pytest.raises(AttributeError):
            view.task.phase = "assigned"
        with pytest.raises(AttributeError):
            view.task = None
        with pytest.raises(AttributeError):
            view.messages[0].text = "assigned"
        view.context["key"].append("assigned")
        return policy.Finish("Done.", patch=patch)

    Agent("a", policy=decide, skills={"tax": "Mind tax."})
    task = noeta.start("a", "Go.", context={"key": []})
    run_until_idle()

    (event,) = log.read(task, types=["TaskStatePatched"])
    before, after = noeta.state(task, event.seq - 1), noeta.state(task)
    assert (event.actor, event.payload.patch, after.status) == ("policy", patch, "completed")
    assert (before.task.goal, before.task.phase) == ("Go.", None)
    assert (after.task.goal, after.task.phase, after.task.todos) == ("New goal", "two", patch.todos)
    assert (after.task.decisions, after.task.active_content[0].text) == (("Chose a.",), "Mind tax.")
    assert (after.context.anchors, after.header.context) == ({"tax": event.seq}, {"key": []})


@pytest.mark.parametrize("seed", range(3))
def test_in_any_log_only_patches_change_the_task_slice_and_no_counter_falls(seed, owner, clock):
    Scenario(400 + seed, owner, clock).play()
    for stream in Stream.objects.all():
        state = genesis()
        for event in log.read(stream.id):
            task, spend, header = state.task, state.governance.spend, state.header
            apply(state, event)
            # The first goal comes from a person or a parent, and a rewind restores an earlier one.
            if task.goal and event.type not in ("TaskStatePatched", "TaskRewound"):
                assert state.task == task
            assert event.seq == 1 or state.header == header
            for counter in spend.__struct_fields__:
                assert getattr(state.governance, counter) >= getattr(spend, counter)


def test_a_rewind_appends_a_marker_and_scrubs_nothing(noeta):
    Agent("a", model=ScriptedModel(["One.", "Two."]))
    task = noeta.start("a", "Hi.", conversation=True)
    run_until_idle()
    noeta.send(task, "Again.")
    run_until_idle()
    before = noeta.events(task)

    noeta.rewind(task, noeta.messages(task)[2].seq)
    run_until_idle()

    assert noeta.events(task)[: len(before)] == before
    assert "TaskRewound" in [event.type for event in noeta.events(task, len(before))]
    assert [message.text for message in noeta.state(task).runtime.messages] == ["Hi.", "One."]


def test_the_engine_reads_no_state_from_the_task_table(noeta):
    Agent("a", model=ScriptedModel(lambda request: request.messages[0].text))
    task = noeta.start("a", "The real goal.")
    execute("UPDATE noeta_task SET agent = 'b', goal = 'x', conversation = TRUE, tokens = 9999")
    run_until_idle()
    state = noeta.state(task)
    assert (state.status, state.answer) == ("completed", "The real goal.")
    assert b"9999" not in to_canonical_bytes(state.governance.spend)
