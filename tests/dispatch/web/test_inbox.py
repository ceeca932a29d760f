import pytest
from django.contrib.auth.models import Group

from dispatch.testing import call, run_until_idle
from dispatch.web import asks
from tests.dispatch.web import scenes
from tests.dispatch.web.reading import link, words

REFUND = [call("refund", number=7, amount="10.00"), "Done."]


def decide(web, ask, verb, **fields):
    response = web.post(f"/inbox/{ask.id}/", {"verb": verb, **fields}, follow=True)
    run_until_idle()
    return response


def test_an_approver_sees_the_ask_and_not_the_conversation(web, noeta, approver, signed_in):
    task = scenes.run(noeta, REFUND, "A private goal")
    hers = signed_in(approver)
    inbox = hers.get("/inbox/")
    assert "Inbox 1" in words(inbox)
    assert "number 7 amount 10.00 Approve" in words(inbox)
    assert "private" not in inbox.text
    assert task not in inbox.text
    assert "Nothing waits for you" in words(web.get("/inbox/"))
    assert "someone other than the owner" in words(web.get(f"/tasks/{task}/"))

    ask = noeta.asks().get()
    assert decide(web, ask, "approve").status_code == 403
    assert "refund is saved: approved" in words(decide(hers, ask, "approve"))
    assert "Approved by approver" in words(web.get(f"/tasks/{task}/"))
    late = decide(hers, ask, "deny")
    assert (late.status_code, "already been decided" in words(late)) == (409, True)
    assert Group.objects.get().name == "7 10.00"


def test_edited_arguments_are_checked_and_both_versions_shown(web, noeta, approver, signed_in):
    task = scenes.run(noeta, REFUND)
    hers, ask = signed_in(approver), noeta.asks().get()
    for slip, cause in {"{oops": "not valid JSON", "null": "JSON object", "{}": "number"}.items():
        refused = decide(hers, ask, "edit", arguments=slip)
        assert (refused.status_code, cause in words(refused)) == (400, True)
        assert f"{slip}</textarea>" in refused.text

    decide(hers, ask, "edit", arguments='{"number": 7, "amount": "4.50"}')
    assert Group.objects.get().name == "7 4.50"
    shown = words(web.get(f"/tasks/{task}/"))
    assert "amount 10.00 As edited by the approver number 7 amount 4.50" in shown


@pytest.mark.parametrize(
    ("first", "verb", "fields", "result"),
    [
        (REFUND[0], "deny", {"reason": "Too much"}, "Too much"),
        (call("ask_user", question="?"), "answer", {"text": "a\r\nb"}, "a\nb"),
        (call("ask_user", question="?", choices=["x", "y\nz"]), "choice-1", {}, "y\nz"),
        (call("book_courier", address="x"), "done", {}, "this call happened"),
        (call("book_courier", address="x"), "failed", {}, "did not happen"),
    ],
)
def test_decisions_reach_the_model(noeta, make_user, signed_in, first, verb, fields, result):
    task = scenes.run(noeta, [first, "Done."])
    boss = signed_in(make_user("boss", is_superuser=True))
    assert f'value="{verb}"' in boss.get("/inbox/").text
    response = decide(boss, noeta.asks().get(), verb, task=task, **fields)
    assert response.redirect_chain == [(f"/tasks/{task}/", 302)]
    assert result in noeta.messages(task)[2].text


@pytest.mark.parametrize(("verb", "status"), [("extend", "completed"), ("stop", "failed")])
def test_an_operator_settles_a_budget(noeta, make_user, signed_in, verb, status):
    task = scenes.run(noeta, [call("find_order", number=1), "Done."], budget={"iterations": 1})
    decide(signed_in(make_user("operator", "operate_task")), noeta.asks().get(), verb)
    assert noeta.state(task).status == status


def test_the_inbox_is_paged_oldest_first(web, noeta, monkeypatch):
    monkeypatch.setattr(asks, "PAGE_ASKS", 2)
    for number in range(3):
        scenes.run(noeta, [call("ask_user", question=f"Question {number}?")])
    first = web.get("/inbox/")
    second = web.get(f"/inbox/{link(first, 'Newer')}")
    assert [f"Question {n}?" in first.text for n in range(3)] == [True, True, False]
    assert [f"Question {n}?" in second.text for n in range(3)] == [False, False, True]
