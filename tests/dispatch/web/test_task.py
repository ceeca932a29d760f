import random
import re

import pytest
from django.db import connection

from dispatch import clock as real_clock
from dispatch.agents import Agent
from dispatch.models import Task, Wake
from dispatch.testing import ScriptedModel, call, run_until_idle
from dispatch.web import conversation, text
from ledger import snapshot
from ledger.models import Stream
from tests.dispatch.web import scenes
from tests.dispatch.web.reading import attribute, item_seqs, link, words

SCRIPTED = {"X-Requested-With": "noeta"}


def steer(web, task, verb, **fields):
    response = web.post(f"/tasks/{task}/steer/", {"verb": verb, **fields})
    run_until_idle()
    return response


def test_each_state_says_what_it_is(web, noeta):
    tasks = scenes.every_state(noeta)
    expected = {
        "completed": ["Memory The customer prefers", "Cost unknown", "notes.md", "Completed"],
        "parent": ["Awaiting subtasks", "Which year?", "Compare suppliers in Laos"],
        "parked": ["It may have happened", "1 High St", "noeta_dispatch.operate_task"],
        "budget": ["Over budget", "Model calls 1 of 1"],
        "stopped": ["refused the key", "Resume"],
        "question": ["Which size?", "Small Large", "expires in 2 h"],
        "signal": ["Waiting for the signal paid", "began just now", "Use express post. Queued"],
        "approval": ["I should check", '"courier_note": "box damaged"', "$0.0297 of $0.10"],
    }
    for name, task in tasks.items():
        shown = words(web.get(f"/tasks/{task}/"))
        assert [phrase for phrase in expected[name] if phrase not in shown] == []
        assert web.get(f"/tasks/{task}/timeline/").status_code == 200


def test_steering_without_a_script(web, noeta):
    task = scenes.run(noeta, ["One.", call("wait_for_signal", kind="x"), "Two."], conversation=True)
    page = f"/tasks/{task}/"
    assert steer(web, task, "send", text="Second").url == page
    assert "nothing to resume" in words(steer(web, task, "resume"))
    steer(web, task, "interrupt")
    assert "Interrupted by owner" in words(web.get(page))
    steer(web, task, "resume")
    assert "Resumed by owner Two." in words(web.get(page))

    seq = noeta.messages(task)[2].seq
    fork = words(web.get(steer(web, task, "fork", seq=seq).url))
    assert "One. Forked from" in fork
    steer(web, task, "rewind", seq=seq)
    assert "One. Rewound" in words(web.get(page))
    assert "Second" not in words(web.get(page))

    web.post(f"{page}steer/", {"verb": "cancel"})
    assert "Cancelling" in words(web.get(page))
    steer(web, task, "send", text="Too late")
    assert "Too late Undelivered" in words(web.get(page))
    refused = steer(web, task, "send", text="Keep these words")
    assert refused.status_code == 409
    assert "Keep these words</textarea>" in refused.text


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"verb": "explode"}, "verb"),
        ({"verb": "send", "text": " "}, "text"),
        ({"verb": "rewind"}, "seq"),
        ({"verb": "rewind", "seq": "x"}, "seq"),
        ({"verb": "fork", "seq": "9" * 30}, "seq"),
        ({"verb": "fork", "seq": "1"}, "not a user message"),
    ],
)
def test_bad_input_is_named(web, noeta, fields, named):
    task = scenes.run(noeta, ["One."], conversation=True)
    response = web.post(f"/tasks/{task}/steer/", fields, headers=SCRIPTED)
    assert (response.status_code, named in response.text) == (400, True)


@pytest.mark.parametrize("seed", range(3))
def test_pages_and_updates_add_up_to_the_conversation(web, noeta, monkeypatch, seed):
    """A page that follows along, and one that is paged back, both hold just the live messages."""
    monkeypatch.setattr(conversation, "PAGE_EVENTS", 6)
    monkeypatch.setattr(snapshot, "EVENTS_PER_SNAPSHOT", 5)
    chance = random.Random(seed)
    looks = [call("find_order", number=number) for number in range(5)]
    moves = ["Done.", "Done.", looks[0], looks, [call("wait_for_signal", kind="x"), looks[1]]]
    task = scenes.run(noeta, lambda request: chance.choice(moves), conversation=True)
    url, following, settled = f"/tasks/{task}/", [], 0
    for _ in range(15):
        points = [m.seq for m in noeta.messages(task) if m.origin == "human"]
        if points and chance.random() < 0.25:
            noeta.rewind(task, chance.choice(points))
        elif noeta.task(task).reason == "signal":
            noeta.interrupt(task)
        else:
            noeta.send(task, "More")
        run_until_idle()
        update = web.get(url, {"after": settled, "stamp": "old"})
        first, settled = int(attribute(update, "data-first")), attribute(update, "data-settled")
        if "data-addition" in update.text:
            following = [seq for seq in following if seq < first] + item_seqs(update)
        else:
            following = paged_back(web, url)[0]

    seqs, calls = paged_back(web, url)
    messages = noeta.messages(task)
    markers = {e.seq for e in noeta.events(task) if not conversation.messages_of(e)}
    assert following == seqs
    assert [seq for seq in seqs if seq not in markers] == [
        m.seq for m in messages if m.role != "tool"
    ]
    assert calls == sum(m.role == "tool" for m in messages)


def paged_back(web, url):
    seqs, results = [], 0
    while url:
        page = web.get(url)
        seqs[:0] = item_seqs(page)
        results += page.text.count("<strong>Result</strong>")
        url = link(page, "Show earlier messages")
    return seqs, results


def test_an_unchanged_page_is_not_rendered_again(web, noeta, system, clock):
    task = scenes.run(noeta, [call("wait_for_signal", kind="x")])
    url = f"/tasks/{task}/"

    def is_unchanged_by(change):
        # Stamps change with the minute.
        clock.advance(60 - real_clock.micros() / 1e6 % 60)
        stamp = attribute(web.get(url), "data-stamp")
        change()
        return web.get(url, {"stamp": stamp}).status_code == 204

    assert is_unchanged_by(lambda: None)
    assert not is_unchanged_by(lambda: noeta.send(task, "Queued"))
    assert not is_unchanged_by(lambda: (system.signal(task, "x"), run_until_idle()))


def test_compacted_messages_stay_on_the_page(web, noeta):
    script = [f"Reply {number} " + "word " * 300 for number in range(9)]
    Agent("a", model=ScriptedModel(script, context_window=3000))
    task = noeta.start("a", "Begin", conversation=True)
    for _ in range(8):
        run_until_idle()
        noeta.send(task, "More")
    shown = words(web.get(f"/tasks/{task}/"))
    assert "Reply 0" not in str(noeta.state(task).runtime.messages)
    assert re.search("Reply 0.*Compacted.*A summary of the earlier turns", shown)


def test_long_text_is_cut_short_with_a_way_to_the_rest(web, noeta):
    task = scenes.run(noeta, ["x" * text.MAX_SHOWN_CHARS + "THE END"])
    page = web.get(f"/tasks/{task}/")
    assert "THE END" not in page.text
    assert "THE END" in web.get(link(page, "Show all 20,007 characters")).text
    assert web.get(f"/tasks/{task}/events/{10**30}/").status_code == 404


def test_the_timeline_accounts_for_time_and_money(web, noeta, system, clock):
    task = scenes.support_case(noeta)
    clock.advance(2 * 3600 + 1)
    system.approve(system.asks().get().id)
    run_until_idle()
    clock.advance(86_400)

    shown = words(web.get(f"/tasks/{task}/timeline/"))
    assert "Cost People Approval: refund 2 h 0 min" in shown
    assert re.search(r"Model test-model × 4 [^$]* 10,320 \$0.0396", shown)
    assert "Tool refund" in shown
    assert "1 d" not in shown.split("Step by step")[1].split("Started")[0]


def test_a_long_wait_leaves_room_for_the_work_on_the_timeline(web, noeta, system, clock):
    replies = iter([call("refund", number=7, amount="1.00"), "Done."])

    def slowly(request):
        clock.advance(3)
        return next(replies)

    task = scenes.run(noeta, slowly)
    clock.advance(86_400)
    system.approve(system.asks().get().id)
    run_until_idle()

    page = web.get(f"/tasks/{task}/timeline/")
    bars = [(step.left, step.width) for step in page.context["timeline"].steps if step.micros > 2e6]
    assert bars == [pytest.approx(bar, abs=5) for bar in ((0, 25), (25, 50), (75, 25))]
    assert "1 d 0 h" in words(page) and "drawn shorter" in words(page)


def test_a_damaged_task_says_so_and_breaks_nothing_else(web, noeta):
    task = scenes.run(noeta, [call("ask_user", question="Why?")])
    Stream.objects.filter(pk=task).update(head_hash=bytes(32))
    for url in (f"/tasks/{task}/", f"/tasks/{task}/timeline/"):
        assert "disagrees with its head" in words(web.get(url))
    with connection.cursor() as cursor:
        cursor.execute("UPDATE noeta_ask SET body = '{'")
    assert "row is damaged" in words(web.get("/inbox/"))
    assert web.get("/").status_code == 200


def test_a_task_that_workers_set_aside_says_why(web, noeta):
    task = scenes.run(noeta, ["One."], conversation=True)
    noeta.send(task, "Hello")
    Wake.objects.update(body='{"kind": "from the future"}')
    run_until_idle()
    assert re.search("set this task aside.*newer", words(web.get(f"/tasks/{task}/")))
    assert "Cannot run" in words(web.get("/"))


def test_an_imported_or_audited_task_is_read_only(web, noeta, make_user, signed_in):
    task = scenes.run(noeta, ["One."], conversation=True)
    assert "/steer/" in web.get(f"/tasks/{task}/").text
    assert "/steer/" not in signed_in(make_user("a", "audit_task")).get(f"/tasks/{task}/").text
    Task.objects.update(imported=True)
    page = web.get(f"/tasks/{task}/")
    assert "read-only" in words(page)
    assert "/steer/" not in page.text
