import io

import pytest
from PIL import Image

from dispatch import policy, toolkit
from dispatch.agents import Agent, tool
from dispatch.client import Invalid
from dispatch.providers.base import ProviderError, Reply
from dispatch.testing import ScriptedModel, call, run_until_idle
from ledger import log
from ledger.messages import Usage
from tests.dispatch.engine.helpers import Spy, payloads, results, run, texts

FILES = [toolkit.read, toolkit.search, toolkit.write]


@tool(effect="read")
def fetch(n: int, size: int = 900) -> str:
    return f"{n} " + "x" * size


def characters(request):
    return sum(len(m.text) + sum(len(c.arguments) for c in m.calls or ()) for m in request.messages)


def working(turns, summary="So far, so good.", calls=1, size=900):
    def script(request):
        if request.summarising:
            return summary() if callable(summary) else summary
        if request.turn == turns:
            return "Done."
        return [call("fetch", n=request.turn * calls + n, size=size) for n in range(calls)]

    return script


def test_compaction_cuts_at_whole_turns_and_keeps_the_originals(noeta):
    model = Spy(working(30, calls=2), context_window=8000)
    task = run(noeta, model, goal="The goal", tools=[fetch])

    assert (len(results(noeta, task)), len(payloads(task, "ContextCompacted")) > 3) == (60, True)
    last = model.requests[-1].messages
    assert [(m.role, m.origin) for m in last[:2]] == [("user", None), ("assistant", None)]
    assert "The goal" in last[0].text and "So far, so good." in last[0].text
    composed = log.read(task, types=["ContextPlanComposed"])
    assert [log.request_at(task, event.seq) for event in composed] == [
        (r, True) for r in model.requests
    ]


def test_the_providers_count_is_the_baseline_for_compaction(noeta):
    def script(request):
        if request.summarising or request.turn == 3:
            return "Done."
        reported = 5000 if request.turn == 2 else 100
        return Reply(calls=(call("fetch", n=request.turn),), usage=Usage(reported, 5))

    model = Spy(script, context_window=8000)
    run(noeta, model, goal="g" * 3000, tools=[fetch])
    assert [bool(request.summarising) for request in model.requests] == [False] * 3 + [True, False]


def test_an_overflow_error_compacts(noeta):
    def script(request):
        if characters(request) > 5000:
            return ProviderError("context_overflow", "Too long.")
        return working(20)(request)

    task = run(noeta, ScriptedModel(script, context_window=200_000), tools=[fetch])
    assert (noeta.state(task).answer, len(results(noeta, task))) == ("Done.", 20)


def test_a_request_that_cannot_shrink_stops_with_its_cause(noeta):
    task = run(noeta, lambda request: ProviderError("context_overflow", "Too long."))
    assert noeta.state(task).runtime.stop.code == "context_overflow"


@pytest.mark.parametrize("failure", ["", ProviderError("unavailable", "Down.")])
def test_a_failed_summary_changes_nothing(noeta, clock, failure):
    summaries = [failure]
    script = working(20, lambda: summaries.pop() if summaries else "Fine.")
    task = run(noeta, ScriptedModel(script, context_window=8000), tools=[fetch])
    state = noeta.state(task)
    assert (state.context.summary, state.runtime.messages) == (None, noeta.messages(task))
    clock.advance(2)
    run_until_idle()
    assert noeta.state(task).answer == "Done."


@pytest.mark.parametrize("calls", [1, 10, 150])
def test_one_turns_results_cannot_overflow_the_window(noeta, calls):
    model = Spy(working(2, calls=calls, size=100_000), context_window=8000)
    task = run(noeta, model, tools=[fetch])
    assert noeta.state(task).answer == "Done."
    assert max(map(characters, model.requests)) < 7000 * 3


def test_a_skill_renders_where_it_was_activated_and_survives_compaction(noeta):
    def script(request):
        if request.turn == 1 and not request.summarising:
            todo = call("set_todos", todos=[{"text": "Count"}])
            note = call("record_progress", phase="counting", decision="Use decimals")
            return [call("activate_skill", name="sums"), todo, note]
        return working(30)(request)

    model = Spy(script, context_window=8000)
    tools = [fetch, toolkit.set_todos, toolkit.record_progress]
    run(noeta, model, tools=tools, skills={"sums": "Adding up.\nCarry the one."})

    assert "Adding up." in model.requests[0].tools[-1].description
    assert "Carry" not in str(model.requests[1])
    activated, following = model.requests[2].messages, model.requests[3].messages
    assert (activated[-1].origin, following[: len(activated)]) == ("system", activated)
    summary, skill = model.requests[-1].messages[:2]
    assert skill == activated[-1]
    assert all(kept in summary.text for kept in ("[pending] Count", "counting", "Use decimals"))


def test_a_policy_may_compact(noeta):
    def tidy(view):
        if len(view.messages) > 4 and not view.open_calls:
            return policy.Compact()
        return policy.tool_calling_policy(view)

    task = run(noeta, working(4), tools=[fetch], policy=tidy)
    assert (len(payloads(task, "ContextCompacted")), noeta.state(task).answer) == (2, "Done.")


def test_memories_are_recorded_once(noeta):
    model = Spy([call("fetch", n=1), "One.", "Two."])
    task = run(
        noeta, model, conversation=True, tools=[fetch], recall=lambda ctx, text: ["Likes tea", text]
    )
    noeta.send(task, "Again")
    run_until_idle()
    assert [m.text for m in noeta.messages(task) if m.origin == "memory"] == [
        "Likes tea",
        "Go",
        "Again",
    ]
    assert model.requests[0].messages[1].role == "user"


def test_files_are_attached_read_searched_and_written(noeta):
    picture = io.BytesIO()
    Image.new("RGB", (2, 2)).save(picture, "PNG")
    files = [
        ("C:\\docs\\cafe\u0301.txt", b"\xef\xbb\xbfone\r\nTWO\r\n"),
        ("p.jpg", picture.getvalue()),
    ]
    script = [
        [call("read", name="café.txt"), call("read", name="p.jpg"), call("read", name="none")],
        [call("write", name="../x", text=""), call("write", name="out.md", text="two!")],
        call("search", text="two"),
        ".",
    ]
    Agent("a", tools=FILES, model=ScriptedModel(script))
    task = noeta.start("a", "Look", files=files)
    run_until_idle()

    text, image = noeta.messages(task)[0].files
    assert (text.excerpt, image.ref.media_type) == ("one\nTWO\n", "image/png")
    assert [m.failure for m in results(noeta, task)] == [
        None,
        "error",
        "error",
        "error",
        None,
        None,
    ]
    assert texts(noeta, task)[-1] == "café.txt at offset 4: one TWO\nout.md at offset 0: two!"
    assert noeta.content(task, noeta.state(task).context.files["out.md"].ref.hash) == b"two!"


def test_a_long_attachment_is_paged_without_gap_or_repeat(noeta):
    whole = "".join(f"{n}é " for n in range(6000))

    def script(request):
        last = request.messages[-1]
        shown = last.files[0].excerpt if last.files else last.text
        if request.summarising or "offset=" not in shown:
            return "Done."
        offset = int(shown.rpartition("offset=")[2].strip(").]"))
        return call("read", name="long.txt", offset=offset)

    Agent("a", model=ScriptedModel(script, context_window=8000))
    task = noeta.start("a", "Read", files=[("long.txt", whole)])
    run_until_idle()
    pages = [noeta.messages(task)[0].files[0].excerpt, *texts(noeta, task)]
    assert "".join(page.partition("\n[")[0] for page in pages) == whole


def test_pdfs_are_shown_whole_if_they_fit_and_refused_if_broken(noeta):
    pdf = io.BytesIO()
    Image.new("RGB", (9, 9)).save(pdf, "PDF")
    Agent("a", model=ScriptedModel(["."]))
    (file,) = noeta.messages(noeta.start("a", "Look", files=[("a", pdf.getvalue())]))[0].files
    assert (file.ref.media_type, file.excerpt) == ("application/pdf", None)
    with pytest.raises(Invalid, match="damaged"):
        noeta.start("a", "Look", files=[("a.pdf", pdf.getvalue()[:99])])


def test_a_conversation_goes_on_after_a_message_that_was_too_long(noeta):
    def reply(request):
        too_long = sum(len(message.text) for message in request.messages) > 20_000
        return ProviderError("context_overflow", "Too long.") if too_long else "Fine."

    task = run(noeta, model := Spy(reply, context_window=6000), conversation=True)
    noeta.send(task, "z" * 50_000)
    run_until_idle()
    assert noeta.state(task).runtime.stop.code == "context_overflow"
    noeta.send(task, "In short: hello.")
    run_until_idle()
    assert noeta.state(task).runtime.stop is None
    assert model.requests[-1].messages[-1].text == "In short: hello."


def test_recall_sees_each_of_several_queued_messages(noeta):
    Agent("a", model=ScriptedModel(["Fine."]), recall=lambda ctx, text: f"About {text}")
    noeta.send(task := noeta.start("a", "one", conversation=True), "two")
    run_until_idle()
    memories = [message.text for message in noeta.messages(task) if message.origin == "memory"]
    assert memories == ["About one", "About two"]
