"""Input that has piled up. Work is counted in function calls, since times would be noisy."""

import cProfile
import pstats

from dispatch import toolkit
from dispatch.agents import Agent
from dispatch.engine import compaction
from dispatch.testing import ScriptedModel, call, run_until_idle
from ledger.messages import Message


def calls_made(work, *arguments):
    with cProfile.Profile() as profile:
        work(*arguments)
    return pstats.Stats(profile).total_calls


def test_a_turn_does_not_look_through_the_signals_that_are_kept(noeta, system):
    def work_for(signals):
        script = [call("wait_for_signal", kind="k")] * signals + ["Done."]
        Agent("a", model=ScriptedModel(script), tools=[toolkit.wait_for_signal])
        task = noeta.start("a", "Go")
        for _ in range(signals):
            system.signal(task, "k")
        made = calls_made(run_until_idle)
        assert noeta.state(task).answer == "Done."
        return made

    work_for(1)
    assert work_for(400) < work_for(100) * 4.4


def test_finding_where_to_cut_reads_each_unanswered_message_once():
    def work_for(count):
        messages = [Message("user", "Hello", seq=seq) for seq in range(count)]
        return calls_made(compaction._cut, messages, 0, 1000, False)

    assert work_for(400) < work_for(100) * 4.4


def test_a_recall_that_fails_part_way_through_queued_messages_misses_none(noeta):
    failures = [RuntimeError]

    def recall(ctx, text):
        if text == "Two" and failures:
            raise failures.pop()
        return [f"About {text}", "Always"]

    Agent("a", model=ScriptedModel(["Done."]), recall=recall)
    task = noeta.start("a", "One")
    noeta.send(task, "Two")
    run_until_idle()
    noeta.resume(task)
    run_until_idle()
    memories = [message.text for message in noeta.messages(task) if message.origin == "memory"]
    assert memories == ["About One", "Always", "About Two"]
