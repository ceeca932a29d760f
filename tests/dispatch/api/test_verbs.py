import hashlib
from decimal import Decimal

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from dispatch.agents import Agent
from dispatch.models import Task
from dispatch.providers.base import Price, Reply
from dispatch.testing import ScriptedModel, run_until_idle
from ledger.messages import ToolCall, Usage
from tests.dispatch.api.conftest import client_for, failure, pay


def start(api, agent, goal="Go", **more):
    response = api.post("/api/tasks/", {"agent": agent, "goal": goal, **more})
    assert response.status_code == 201, response.content
    run_until_idle()
    return response["Location"]


def texts(api, url):
    return [message["text"] for message in api.get(f"{url}messages/").json()["results"]]


def answer(api, url):
    run_until_idle()
    return api.get(url).json()["answer"]


def only_ask(api):
    (ask,) = api.get("/api/asks/").json()["results"]
    return ask, f"/api/asks/{ask['id']}/"


def test_a_job_runs_to_its_answer(api, noeta):
    created = api.post("/api/tasks/", {"agent": "echo", "goal": "Hi"})
    task = created.json()
    assert (created.status_code, task["status"], task["owner"]) == (201, "pending", "owner")
    assert (created["Location"], task["cost"]) == (f"/api/tasks/{task['id']}/", "0")
    url = created["Location"]

    assert answer(api, url) == "Hi!"
    assert api.get(f"{url}state/").json()["status"] == "completed"
    assert api.get(f"{url}state/?at=2").json()["status"] == "pending"
    logged = [event.as_json() for event in noeta.events(task["id"])]
    assert api.get(f"{url}events/").json() == {"results": logged, "next": None}
    assert api.get(f"{url}messages/").json()["results"] == [
        {"role": "user", "text": "Hi", "origin": "human", "seq": 2},
        {"role": "assistant", "text": "Hi!", "seq": 5},
    ]


def test_only_startable_agents_are_listed(api, make_user):
    assert {"name": "echo", "description": "Repeats."} in api.get("/api/agents/").json()["results"]
    assert client_for(make_user("nobody")).get("/api/agents/").json()["results"] == []


def test_money_is_exact_text(api):
    Agent("a", model=ScriptedModel([Reply("Hi", usage=Usage(1, 1))], price=Price("0.1", "0.2")))
    assert Decimal(api.get(start(api, "a")).json()["cost"]) == Decimal("0.0000003")


def test_a_message_is_queued_then_recorded(api):
    url = start(api, "echo", "One", conversation=True)
    assert api.post(f"{url}messages/", {"text": "Two"}).status_code == 202
    (queued,) = api.get(f"{url}queued/").json()["results"]
    assert (queued["sender"], queued["input"]) == ("owner", {"kind": "message", "text": "Two"})
    assert answer(api, url) == "Two!"
    assert api.get(f"{url}queued/").json()["results"] == []


def test_rewind_and_fork(api):
    url = start(api, "echo", "One", conversation=True)
    api.post(f"{url}messages/", {"text": "Two"})
    run_until_idle()
    seq = api.get(f"{url}messages/").json()["results"][2]["seq"]

    forked = api.post(f"{url}fork/", {"seq": seq})
    assert (forked.status_code, texts(api, forked["Location"])) == (201, ["One", "One!"])
    assert failure(api.post(f"{url}rewind/", {"seq": seq + 1})) == (400, "invalid", "seq")
    assert api.post(f"{url}rewind/", {"seq": seq}).status_code == 202
    run_until_idle()
    assert texts(api, url) == ["One", "One!"]


def test_interrupt_resume_and_cancel(api):
    url = start(api, "waiter")
    assert api.post(f"{url}resume/").json() == {"result": "suspended_without_wake_event"}
    api.post(f"{url}interrupt/")
    run_until_idle()
    assert api.get(url).json()["stop"]["code"] == "interrupted"
    assert api.post(f"{url}resume/").json() == {"result": "resumed"}
    assert api.post(f"{url}cancel/").status_code == 202
    run_until_idle()
    assert api.get(url).json()["status"] == "cancelled"
    assert failure(api.post(f"{url}messages/", {"text": "Late"})) == (409, "task_ended", None)


def test_a_signal_reaches_its_wait(api, make_user):
    url, hook = start(api, "waiter"), client_for(make_user("hook", "signal_task"))
    assert hook.post(f"{url}signals/", {"kind": "go", "payload": [1]}).status_code == 202
    assert answer(api, url) == '{"signal": "go", "payload": [1]}'


def test_approve_with_edited_arguments(api):
    url = start(api, "payer")
    ask, at = only_ask(api)
    assert (ask["tool"], ask["arguments"], ask["decidable"]) == ("pay", {"amount": 5}, True)
    wrong = api.post(f"{at}approve/", {"arguments": {"amount": "x"}})
    assert failure(wrong) == (400, "invalid", "arguments")
    assert failure(api.post(f"{at}answer/", {"text": "Yes"})) == (409, "wrong_kind", None)

    decided = api.post(f"{at}approve/", {"arguments": {"amount": 3}}).json()
    assert (decided["outcome"], decided["decidable"]) == ("approved", False)
    assert failure(api.post(f"{at}deny/")) == (409, "ask_closed", None)
    assert answer(api, url).endswith("paid 3")


@pytest.mark.parametrize(
    ("agent", "verb", "body", "told"),
    [
        ("payer", "approve", None, "paid 5"),
        ("payer", "deny", {"reason": "Too much."}, "Too much."),
        ("asker", "answer", {"text": "Blue"}, "Blue"),
        ("crasher", "resolve", {"outcome": "failed"}, "did not happen."),
    ],
)
def test_a_decision_reaches_the_model(api, make_user, agent, verb, body, told):
    url, root = start(api, agent), client_for(make_user("root", is_superuser=True))
    assert root.post(f"{only_ask(api)[1]}{verb}/", body).status_code == 200
    assert answer(api, url).endswith(told)


def test_half_an_emoji_from_a_model_does_not_break_the_list_of_asks(api):
    torn = ToolCall("", "pay", r'{"amount": 1, "note": "x\ud83d"}')
    Agent("a", tools=[pay], model=ScriptedModel([torn]))
    start(api, "a")
    assert only_ask(api)[0]["arguments"]["note"] == "x\ufffd"


def test_a_key_makes_a_repeat_harmless(api, make_user):
    hook, key = client_for(make_user("hook", "signal_task")), {"Idempotency-Key": "k"}
    job = {"agent": "echo", "goal": "Hi", "conversation": True}
    first, second = (api.post("/api/tasks/", job, headers=key) for _ in range(2))
    assert (first.json(), Task.objects.count()) == (second.json(), 1)
    url = first["Location"]
    for _ in range(2):
        assert api.post(f"{url}messages/", {"text": "Hi"}, headers=key).status_code == 202
        assert hook.post(f"{url}signals/", {"kind": "go"}, headers=key).status_code == 202
    assert len(api.get(f"{url}queued/").json()["results"]) == 2

    other = api.post("/api/tasks/", job | {"goal": "Bye"}, headers=key)
    assert failure(other) == (409, "key_reused", None)


def test_an_upload_is_read_as_saved_and_downloads_inert(api):
    page = "<script>alert('é')</script>\n"
    saved = SimpleUploadedFile("résumé.html", page.replace("\n", "\r\n").encode("utf-8-sig"))
    form = {"agent": "echo", "goal": "Read", "conversation": "true", "files": [saved]}
    url = api.post("/api/tasks/", form, format="multipart")["Location"]
    more = {"files": [SimpleUploadedFile("a.txt", b"a"), SimpleUploadedFile("b.txt", b"b")]}
    assert api.post(f"{url}messages/", more, format="multipart").status_code == 202
    run_until_idle()

    messages = api.get(f"{url}messages/").json()["results"]
    files = [file for message in messages for file in message.get("files", [])]
    assert [file["name"] for file in files] == ["résumé.html", "a.txt", "b.txt"]
    assert files[0]["ref"]["hash"] == hashlib.sha256(page.encode()).hexdigest()
    got = api.get(f"{url}content/{files[0]['ref']['hash']}/", headers={"Accept": "text/html"})
    assert (got.content.decode(), got["Content-Type"]) == (page, "application/octet-stream")
    assert (got["Content-Disposition"], got["X-Content-Type-Options"]) == ("attachment", "nosniff")
    assert "sandbox" in got["Content-Security-Policy"] and "no-store" in got["Cache-Control"]


def test_a_large_payload_is_served_as_content(api):
    url = start(api, "echo", "x" * 10_000)
    ref = api.get(f"{url}events/?limit=1").json()["results"][0]["payload"]["$ref"]
    assert b"x" * 10_000 in api.get(f"{url}content/{ref['hash']}/").content
    assert texts(api, url)[0] == "x" * 10_000


@pytest.mark.django_db(transaction=True)
def test_waiting_says_when_no_worker_runs(api):
    url = api.post("/api/tasks/", {"agent": "echo", "goal": "Hi"})["Location"]
    assert failure(api.get(f"{url}state/?wait=0.01")) == (409, "no_worker", None)
    run_until_idle()
    assert api.get(f"{url}state/?wait=30").json()["answer"] == "Hi!"
