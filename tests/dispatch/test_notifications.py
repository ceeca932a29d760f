"""The two signals, and the email that one of them leads to."""

import threading

import pytest
from django.contrib.auth.models import Group, Permission
from django.core.mail.backends import locmem
from django.db import connection

from dispatch import signals
from dispatch.agents import Agent, tool
from dispatch.models import Task
from dispatch.notifications import mailer
from dispatch.testing import ScriptedModel, call, run_until_idle
from dispatch.toolkit import ask_user

pytestmark = pytest.mark.django_db(transaction=True)


@tool(effect="read", approval="shop.approve_refund")
def refund(card: str) -> str:
    return "refunded"


@pytest.fixture(autouse=True)
def _agents(settings):
    settings.NOETA = {"EMAIL_ASKS": True, "SITE_URL": "https://example.com/"}
    Agent("refunder", tools=[refund], model=ScriptedModel([call("refund", card="4242"), "Done."]))
    question = call("ask_user", question="<b>Fish</b> & chips?\nBcc: x@example.com")
    Agent("asker", tools=[ask_user], model=ScriptedModel([question]))
    yield
    mailer.backlog.join()


def settle():
    run_until_idle()
    mailer.backlog.join()


def test_each_signal_is_sent_once_after_its_commit(noeta, system):
    heard = []

    def opened(sender, task_id, ask, **kwargs):
        heard.append((sender, task_id, ask.id == noeta.asks().get().id, connection.in_atomic_block))

    def finished(sender, task_id, state, **kwargs):
        heard.append((sender, state.answer, Task.objects.get().status, connection.in_atomic_block))

    def broken(**kwargs):
        raise RuntimeError

    for signal, listener in ((signals.ask_opened, opened), (signals.task_finished, finished)):
        signal.connect(broken)
        signal.connect(listener)
    try:
        task = noeta.start("refunder", "Go")
        run_until_idle()
        system.approve(noeta.asks().get().id)
        run_until_idle()
    finally:
        signals.ask_opened.disconnect(broken)
        signals.task_finished.disconnect(broken)
    assert heard == [("refunder", task, True, False), ("refunder", "Done.", "completed", False)]


def test_an_approval_goes_to_those_who_may_decide_it(make_user, system, mailoutbox):
    def person(name, *permissions, **fields):
        return make_user(name, *permissions, email=f"{name}@example.com", **fields)

    owner = person("owner", "approve_refund")
    desk = Group.objects.create(name="desk")
    desk.permissions.add(Permission.objects.get(codename="approve_refund"))
    person("member").groups.add(desk)
    person("both", "approve_refund").groups.add(desk)
    person("root", is_superuser=True)
    person("gone", "approve_refund", is_active=False)
    person("auditor", "audit_task")
    make_user("no-address", "approve_refund")
    system.start("refunder", "A private goal", owner=owner)
    settle()

    assert sorted(mail.to for mail in mailoutbox) == [
        [f"{name}@example.com"] for name in ("both", "member", "root")
    ]
    mail = mailoutbox[0]
    assert mail.subject == "refunder needs an approval"
    assert "https://example.com/inbox/" in mail.body
    assert "4242" not in mail.body and "private" not in mail.body


def test_a_question_goes_to_the_owner_as_plain_text(make_user, system, mailoutbox):
    make_user("root", is_superuser=True, email="root@example.com")
    system.start("asker", "Go", owner=make_user("ann", email="ann@example.com"))
    system.start("asker", "Nobody's")
    settle()
    (mail,) = mailoutbox
    assert (mail.recipients(), mail.subject) == (["ann@example.com"], "asker has a question")
    assert "<b>Fish</b> & chips?" in mail.body


def test_it_is_off_unless_set(make_user, system, settings, mailoutbox):
    settings.NOETA = {}
    system.start("asker", "Go", owner=make_user("ann", email="ann@example.com"))
    settle()
    assert (system.asks().count(), mailoutbox) == (1, [])


def test_a_stuck_then_failing_server_holds_up_no_task_and_no_later_mail(
    make_user, system, monkeypatch, mailoutbox, caplog
):
    released, send = threading.Event(), locmem.EmailBackend.send_messages

    def stuck(backend, messages):
        assert released.wait(60)
        if messages[0].to == ["ann@example.com"]:
            raise ConnectionError
        return send(backend, messages)

    monkeypatch.setattr(locmem.EmailBackend, "send_messages", stuck)
    users = [make_user(name, email=f"{name}@example.com") for name in ("ann", "bob")]
    first, _ = (system.start("asker", "Go", owner=user) for user in users)
    run_until_idle()
    assert (system.asks().count(), mailoutbox) == (2, [])
    released.set()
    mailer.backlog.join()
    assert [mail.to for mail in mailoutbox] == [["bob@example.com"]]
    assert [record.task_id for record in caplog.records if record.name == "noeta.email"] == [first]
