import json

import pytest

from dispatch import policy, toolkit
from dispatch.admin import trail
from dispatch.agents import Agent, tool
from dispatch.client import Client
from dispatch.guards import Deny
from dispatch.models import Task
from dispatch.testing import ScriptedModel, call, run_until_idle
from ledger import log
from ledger.audit import changes
from ledger.audit.changes import Change
from ledger.canonical import to_canonical_bytes
from ledger.events import PAYLOAD_TYPES
from ledger.models import Event
from tests.dispatch.admin.helpers import body, find_order, refund, refund_task, text, url
from tests.dispatch.engine.helpers import Crash, Spy, run, run_through_crashes
from tests.ledger.scenarios import Scenario
from tests.ledger.support import finished_tree, seq_of


@tool(effect="atomic")
def pay(amount: int = 1, note: str = "") -> str:
    return f"paid {amount}"


def test_the_page_tells_why_a_refund_was_made(get, refunded, owner, approver):
    page = get(url("task_change", refunded))
    assert "The record is intact" in text(page)
    assert log.load(refunded).head.hash.hex() in text(page)
    story = text(page, "actions").replace('": ', '":').replace(', "', ',"')
    for line in (
        '"amount":"40.00"',
        f"Asked by owner (user:{owner.pk}): My kettle is broken.",
        "Chosen by test-model: It arrived cracked",
        f"Approval bob (user:{approver.pk}): Approved, with the arguments changed to",
        'first proposed with {"number":1001,"amount":"49.00"}',
        "Refunded $40.00 of order 1001.",
    ):
        assert line in story
    assert "find_order" not in story
    assert f'href="{url("task_request", refunded, 8)}"' in page.content.decode()


def test_each_request_is_what_the_provider_received_after_the_agent_has_changed(get, noeta):
    def script(request):
        if request.summarising:
            return "They looked at orders."
        return ["x" * 1500, call("find_order", number=request.turn)] if request.turn < 14 else "Ok."

    model = Spy(script, context_window=6000)
    task = run(noeta, model, instructions="The old rules.", tools=[find_order])
    Agent("a", "The new rules.", tools=[refund])

    plans = log.read(task, types=["ContextPlanComposed"])
    assert any(request.summarising for request in model.requests)
    for plan, received in zip(plans, model.requests, strict=True):
        page = get(url("task_request", task, plan.seq))
        assert page.context["shown"] == received
        assert "This is the exact request" in text(page)
        assert plan.payload.digest in text(page)
        assert body(get(url("task_request_json", task, plan.seq))) == to_canonical_bytes(received)
    assert "The old rules." in text(page)


def test_every_event_of_generated_logs_has_its_page(get, owner, clock):
    played = Scenario(3, owner, clock).play(25)
    sent = {to_canonical_bytes(request) for request in played.requests}
    shown, seen = set(), set()
    for task in Task.objects.all():
        assert "The record is intact" in text(get(url("task_change", task.id)))
        for event in log.read(task.id):
            if event.type == "ContextPlanComposed":
                shown.add(body(get(url("task_request_json", task.id, event.seq))))
            if event.type not in seen:
                seen.add(event.type)
                assert get(url("task_event", task.id, event.seq)).context["fault"] is None
    assert sent <= shown
    for actor in set(Event.objects.values_list("actor", flat=True)):
        assert get(url("eventlist"), actor=actor).context["page"].rows[0].actor == actor
    assert len(seen) > len(PAYLOAD_TYPES) / 2


def test_a_long_request_is_paged_from_its_end(get, noeta):
    task = run(noeta, [*[call("pay", amount=n) for n in range(25)], "Done."], tools=[pay])
    address = url("task_request", task, log.read(task, types=["ContextPlanComposed"])[-1].seq)
    places = [
        [place for place, _ in get(address, **query).context["shown_messages"]]
        for query in ({"upto": 11}, {})
    ]
    assert places == [list(range(1, 12)), list(range(12, 52))]


def test_an_event_shows_what_it_changed_and_who_writes_that(get, noeta):
    script = [call("record_progress", phase="checking"), "Done."]
    task = run(noeta, script, tools=[toolkit.record_progress])
    page = get(url("task_event", task, seq_of(task, "TaskStatePatched")))
    assert 'TaskStatewritten by the Policy phase "checking"' in text(page, "changes")
    assert [part.name for part in page.context["slices"] if part.changes] == ["TaskState"]

    reply = seq_of(task, "LLMRequestFinished")
    runtime, _, _, governance, _ = get(url("task_event", task, reply)).context["slices"]
    assert "messages[1]" in [change.path for change in runtime.changes]
    assert Change("replies", 0, 1) in governance.changes


def test_the_slices_at_each_seq_are_the_folded_state(get, refunded):
    for event in log.read(refunded):
        page = get(url("task_event", refunded, event.seq))
        state = json.loads(body(get(url("task_state_json", refunded, event.seq))))
        assert state == json.loads(to_canonical_bytes(log.load(refunded, event.seq).state))
        assert [part.values for part in page.context["slices"][:4]] == [
            state[name] for name in changes.SLICES
        ]
        assert page.context["previous"] == (event.seq - 1 or None)
    assert page.context["following"] is None
    assert get(url("task_jump", refunded), seq=5).context["event"].seq == 5


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({"a": {"b": 1}}, {"a": {"b": 2, "c": 0}}, [("a.b", 1, 2), ("a.c", None, 0)]),
        ({"a": 1}, {}, [("a", 1, None)]),
        ([1], [1, 2], [("[1]", None, 2)]),
        ([1, 2, 3], [1], [("[1]", 2, None), ("[2]", 3, None)]),
        ([1, 2, 3], [2, 3], [("[0]", 1, None)]),
    ],
)
def test_differences(before, after, expected):
    assert list(changes.differences(before, after)) == expected


def marked(page, kind):
    rows = page.content.decode().split('<tr id="seq-')[1:]
    return [int(row.partition('"')[0]) for row in rows if f">{kind} by <" in row]


def test_a_rewound_stretch_is_marked_and_its_side_effect_stays_listed(get, noeta):
    task = run(noeta, ["Hello.", call("pay"), "Paid."], conversation=True, tools=[pay])
    noeta.send(task, "Pay.")
    run_until_idle()
    point = next(message.seq for message in noeta.messages(task) if message.text == "Pay.")
    noeta.rewind(task, point)
    run_until_idle()

    page, rewound = get(url("task_change", task)), seq_of(task, "TaskRewound")
    assert marked(page, "rewound") == list(range(point, rewound))
    assert f"done rewound by #{rewound} Asked by owner" in text(page, "actions")
    assert f"rewound by #{rewound}" in text(get(url("task_event", task, point)))


def test_a_fork_shows_the_side_effects_of_its_source(get, noeta):
    task = run(noeta, [call("pay", amount=7), "Paid."], conversation=True, tools=[pay])
    page = get(url("task_change", noeta.fork(task, 2)))
    assert "were made there, and still stand: pay {" in text(page, "actions")
    assert url("task_change", task) in page.text


def test_an_abandoned_attempt_is_marked_and_its_doubt_is_shown(get, noeta, approver):
    attempts = []

    @tool
    def mail() -> str:
        attempts.append(1)
        if len(attempts) == 1:
            raise Crash
        return "sent"

    Agent("a", tools=[mail], model=ScriptedModel([call("mail"), "Done."]))
    task = noeta.start("a", "Go")
    run_through_crashes()
    page = get(url("task_change", task))
    assert marked(page, "abandoned") == [seq_of(task, "ToolCallStarted")]
    assert "may have happened" in text(page, "actions")
    assert "no decision recorded" in text(page, "decisions")

    Client(approver).resolve(noeta.asks(task).get().id, "retry")
    run_until_idle()
    story = text(get(url("task_change", task)), "actions")
    assert f"Parked bob (user:{approver.pk}): Asked for another attempt" in story
    assert "in 2 attempts" in story
    assert "may have happened" not in story


def test_denials_refusals_and_withdrawals_are_each_listed_once(get, noeta, approver):
    def no_paying(ctx, action):
        return Deny("Never pay.") if action.name == "pay" else None

    script = [call("pay"), *[call("refund", number=n, amount="1") for n in (1, 2)]]
    task = run(noeta, script, tools=[pay, refund], guards=[no_paying])
    # Long enough to spill.
    Client(approver).deny(noeta.asks(task).get().id, "Too late. " * 500)
    run_until_idle()
    noeta.cancel(task)
    run_until_idle()

    page = get(url("task_change", task))
    assert len(page.context["decisions"]) == 3
    listed = text(page, "decisions")
    assert "no_paying refused pay: Never pay." in listed
    assert f"bob (user:{approver.pk}): Denied: Too late." in listed
    assert "Withdrawn before anyone decided" in listed
    assert "no call that changes anything" in text(page, "actions")


def test_calls_are_told_apart_by_effect_whatever_their_arguments(get, noeta):
    @tool(effect="read")
    def peek(effect: str) -> str:
        return effect

    calls = [call("peek", effect="atomic"), call("peek", effect="x" * 5000)]
    task = run(noeta, [[*calls, call("pay", note="x" * 5000)], "Done."], tools=[peek, pay])
    (action,) = get(url("task_change", task)).context["actions"]
    assert (action.started.tool, action.result.text) == ("pay", "paid 1")


def test_a_call_by_the_policy_is_not_laid_on_a_model(get, noeta):
    def rule(view):
        return policy.Finish("ok") if view.last.role == "tool" else policy.CallTools([call("pay")])

    task = run(noeta, None, tools=[pay], policy=rule)
    story = text(get(url("task_change", task)), "actions")
    assert "Chosen by the agent's Policy, not a model" in story
    assert "None was asked for" in story


def test_paging_reaches_every_event_and_call_once(get, noeta):
    task = run(noeta, [*[call("pay", amount=n) for n in range(30)], "Done."], tools=[pay])

    def follow(parameter, items, more):
        position = 0
        while position is not None:
            context = get(url("task_change", task), **{parameter: position}).context
            yield from context[items]
            position = context[more]

    results = [action.result.text for action in follow("acted", "actions", "more_actions")]
    assert results == [f"paid {n}" for n in range(30)]
    assert list(follow("after", "timeline", "later")) == log.read(task)


def test_a_long_log_is_not_called_intact_until_it_is_checked(get, refunded, monkeypatch):
    monkeypatch.setattr(trail, "VERIFY_INLINE", 5)
    assert "has not been checked yet" in text(get(url("task_change", refunded)))
    assert "The record is intact" in text(get(url("task_verdict", refunded)))


def test_the_tree_links_parent_and_child(get, noeta):
    root, child = finished_tree(noeta)
    for task, other in ((root, child), (child, root)):
        page = get(url("task_change", task))
        assert [(depth, each.id) for depth, each in page.context["tree"]] == [(0, root), (1, child)]
        assert url("task_change", other) in page.content.decode()


def test_stored_text_stays_text(get, owner, approver):
    markup = '<img src=x onerror="alert(1)">'
    approver.username = markup
    approver.save()
    task = refund_task(owner, approver, f"{markup} \u202e\0", files=[("a.html", markup)])
    file = log.read(task)[1].payload.messages[0].files[0].ref.hash

    addresses = [url("task"), url("eventlist"), url("task_change", task)]
    addresses += [url("task_request", task, 4), url("task_blob", task, file)]
    addresses += [
        url("task_event", task, seq) for seq in Event.objects.values_list("seq", flat=True)
    ]
    for address in addresses:
        page = get(address).content.decode()
        assert "&lt;img" in page, address
        assert not any(raw in page for raw in ("<img src=x", "\u202e", "\0")), address
    assert "⟨U+202E⟩⟨U+0000⟩" in text(get(url("task_change", task)))

    download = get(url("task_blob_bytes", task, file))
    assert download["Content-Type"] == "application/octet-stream"
    assert download["Content-Disposition"].startswith("attachment")
    assert body(download) == markup.encode()


def test_a_blob_is_served_only_through_a_task_that_links_it(get, noeta, refunded):
    other = run(noeta, ["Done."])
    plan = log.load(refunded).state.context.plan_ref.hash
    assert "Refund only what arrived damaged." in text(get(url("task_blob", refunded, plan)))
    get(url("task_blob", other, plan), 404)
    get(url("task_blob_bytes", other, plan), 404)
