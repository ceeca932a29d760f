"""The adapters in a real cluster."""

import json
import time
from contextlib import closing

import pytest

from ledger import bus
from tests.dispatch.providers.app.agents import define_agents, read_conversations
from tests.dispatch.providers.helpers import outside_data
from tests.support.model_server import Answer, Call, Error, ModelServer
from tests.support.processes import wait_for

pytestmark = pytest.mark.cluster

APP = "tests.dispatch.providers.app"


def in_brief(message):
    """An OpenAI chat message without its call ids, which the engine replaces."""
    calls = [call["function"] for call in message.get("tool_calls") or ()]
    return message["role"], message["content"] or "", [(c["name"], c["arguments"]) for c in calls]


def own_conversations(folder):
    """Like the recordings: a repeated call id, an empty result, and both kinds of ending."""
    call = {"id": "same", "function": {"name": "find", "arguments": '{"zebra":1,"a":"é"}'}}
    turn = [
        {"role": "assistant", "content": "One moment.", "tool_calls": [call]},
        {"role": "tool", "content": ""},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "content": '{"seats": 2}'},
    ]
    start = [{"role": "system", "content": "Help."}, {"role": "user", "content": "Any seats?"}]
    end = [{"role": "assistant", "content": "Two."}, {"role": "user", "content": "Thanks."}]
    lines = [{"id": "a", "messages": start + turn}, {"id": "b", "messages": start + turn + end}]
    path = folder / "conversations.jsonl"
    path.write_text("\n".join(map(json.dumps, lines)))
    return path


@pytest.mark.parametrize(("source", "count"), [("own", 2), ("recorded", 40)])
def test_conversations_replay_and_fold_to_their_recordings(cluster, noeta, tmp_path, source, count):
    own = source == "own"
    path = own_conversations(tmp_path) if own else outside_data("conversations/airline.jsonl")
    recordings = read_conversations(path)
    define_agents(path)

    def script(request):
        recording, reached = recordings[request.body["model"]], len(request.messages)
        assert list(map(in_brief, request.messages)) == list(map(in_brief, recording[:reached]))
        if reached == len(recording):
            return Error(404, "The recording ends here.")
        reply = recording[reached]
        calls = [Call(**call["function"], id=call["id"]) for call in reply.get("tool_calls") or ()]
        return [reply["content"] or "", *calls]

    said = {
        name: [message["content"] for message in recording if message["role"] == "user"]
        for name, recording in recordings.items()
    }
    with ModelServer(script) as server:
        cluster(APP, processes=2, NOETA_TEST_CONVERSATIONS=path, **server.environ)
        tasks = {name: noeta.start(name, said[name].pop(0), conversation=True) for name in said}
        while any(said.values()):
            for name, task in tasks.items():
                if said[name]:
                    noeta.wait(task, 60)
                    noeta.send(task, said[name].pop(0))
        states = {name: noeta.wait(task, 60) for name, task in tasks.items()}

    assert len(states) == count
    for name, state in states.items():
        assert state.runtime.stop.code == "model_not_found"
        folded = [
            (m.role, m.text, [(call.name, call.arguments) for call in m.calls or ()])
            for m in state.runtime.messages
        ]
        assert folded == list(map(in_brief, recordings[name][1:]))
    replies = sum(m["role"] == "assistant" for messages in recordings.values() for m in messages)
    assert len(server.requests) == replies + count


def test_an_interrupt_stops_a_stalled_stream_and_keeps_its_text(cluster, noeta):
    define_agents()

    def script(request):
        return "Done." if b"Go on" in request.raw else Answer("So far", then="stall")

    def draft_is_shown():
        for _, text in drafts.receive(0.1):
            pieces.extend(bus.Delta(*delta) for delta in json.loads(text))
        return "".join(piece.text for piece in pieces if piece.task_id == task) == "So far"

    pieces = []
    with ModelServer(script) as server, closing(bus.Listener(bus.DELTAS)) as drafts:
        cluster(APP, **server.environ)
        for agent in ("anthropic", "openai", "openai-chat"):
            task = noeta.start(agent, "Begin")
            wait_for(draft_is_shown)
            began = time.monotonic()
            noeta.interrupt(task)
            assert server.requests[-1].hung_up.wait(30)
            assert noeta.wait(task, 30).runtime.stop.code == "interrupted"
            print(f"{agent} stopped in {time.monotonic() - began:.3f} s")
            kept = noeta.messages(task)[1]
            assert (kept.text, kept.cut) == ("So far", "interrupt")
            noeta.send(task, "Go on")
            assert noeta.wait(task, 30).answer == "Done."
