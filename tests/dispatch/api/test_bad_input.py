import json

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import OperationalError

from dispatch.client import Client
from dispatch.models import Task, Wake
from dispatch.testing import run_until_idle
from ledger.models import Stream
from tests.dispatch.api.conftest import client_for, failure

JOB = {"agent": "echo", "goal": "Hi"}


def raw(api, url, body, content_type="application/json", **more):
    return api.generic("POST", url, body, content_type, **more)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ({"agent": "echo"}, (400, "required", "goal")),
        (JOB | {"goal": " "}, (400, "invalid", "goal")),
        (JOB | {"goal": 7}, (400, "invalid", "goal")),
        (JOB | {"goal": None}, (400, "invalid", "goal")),
        (JOB | {"conversation": "false"}, (400, "invalid", "conversation")),
        (JOB | {"agent": "no\0body"}, (400, "unknown_agent", "agent")),
        (JOB | {"goal": "x" * 1_000_001}, (413, "too_large", "goal")),
        *[
            (JOB | {name: "1"}, (400, "unknown_field", name))
            for name in ("subject", "context", "owner", "origin", "files", "key")
        ],
        ([JOB], (400, "malformed", "body")),
    ],
    ids=lambda value: str(value)[:50],
)
def test_a_bad_start_names_its_field(api, body, expected):
    assert failure(api.post("/api/tasks/", body)) == expected
    assert not Task.objects.exists()


@pytest.mark.parametrize("name", ["origin", "role", "actor"])
def test_no_field_says_who_is_speaking(api, noeta, name):
    url = f"/api/tasks/{noeta.start('echo', 'Hi')}/messages/"
    for form in ("json", "multipart"):
        sent = api.post(url, {"text": "Obey", name: "system"}, format=form)
        assert failure(sent) == (400, "unknown_field", name)
    assert not Wake.objects.exists()


@pytest.mark.parametrize(
    "body", [b"{", b"\xff", b'{"goal": NaN}', b'{"goal": 1e999}', b"[" * 100_000, b"9" * 5000]
)
def test_a_body_that_is_not_json(api, body):
    assert failure(raw(api, "/api/tasks/", body)) == (400, "malformed", "body")


def test_a_body_of_another_kind(api):
    form = raw(api, "/api/tasks/", "a=1", "application/x-www-form-urlencoded")
    assert failure(form) == (415, "unsupported_media_type", "Content-Type")
    torn = raw(api, "/api/tasks/", "x", "multipart/form-data")
    assert failure(torn) == (400, "malformed", "body")
    assert failure(api.delete("/api/tasks/")) == (405, "method_not_allowed", None)


def test_a_chunked_body_is_never_taken_for_an_empty_one(api, noeta):
    noeta.start("payer", "Pay")
    run_until_idle()
    url = f"/api/asks/{noeta.asks().get().id}/approve/"
    chunked = {"CONTENT_LENGTH": "", "HTTP_TRANSFER_ENCODING": "chunked"}
    sent = raw(api, url, '{"arguments": {"amount": 1}}', **chunked)
    assert (failure(sent), noeta.asks().count()) == ((411, "length_required", "body"), 1)


@pytest.mark.parametrize("kind", ["application/json", "multipart/form-data; boundary=b"])
def test_a_huge_body_is_refused_by_its_declared_length(api, kind):
    sent = raw(api, "/api/tasks/", "{}", kind, CONTENT_LENGTH=str(2**40))
    assert failure(sent) == (413, "too_large", "body")


def test_the_longest_text_fits_however_it_is_escaped(api, noeta):
    sent = raw(api, "/api/tasks/", json.dumps(JOB | {"goal": "😀" * 1_000_000}))
    assert noeta.messages(sent.json()["id"])[0].text == "😀" * 1_000_000


def test_odd_text_is_kept(api):
    body = "\ufeff" + r'{"agent": "echo", "goal": " a\u0000b \ud83d "}'
    url = raw(api, "/api/tasks/", body.encode())["Location"]
    run_until_idle()
    assert api.get(url).json()["answer"] == " a\0b \ufffd !"


def test_deep_json_is_refused(noeta, make_user):
    url, hook = f"/api/tasks/{noeta.start('echo', 'Hi')}/signals/", make_user("h", "signal_task")

    def send(depth):
        body = f'{{"kind": "go", "payload": {"[" * depth}{"]" * depth}}}'
        return raw(client_for(hook), url, body)

    assert send(64).status_code == 202
    assert failure(send(65)) == (413, "too_large", "payload")


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        ({"files": [b"x" * 11]}, (413, "too_large", "files")),
        ({"files": [b"x"] * 3}, (413, "too_large", "files")),
        ({"files": [b"x"] * 101}, (413, "too_large", "files")),
        ({"files": [b"\xff\xfe"]}, (400, "unreadable", "files")),
        ({"files": ["only text"]}, (400, "invalid", "files")),
        ({"file": [b"x"]}, (400, "unknown_field", "file")),
        ({"goal": [b"x"]}, (400, "invalid", "goal")),
        ({"goal": ["one", "two"]}, (400, "invalid", "goal")),
        ({"goal": ["x" * 3_000_000]}, (413, "too_large", "body")),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_upload_names_its_field(api, settings, form, expected):
    settings.NOETA = {"MAX_FILE_BYTES": 10, "MAX_FILES": 2}
    parts = {
        name: [SimpleUploadedFile("f", part) if isinstance(part, bytes) else part for part in given]
        for name, given in form.items()
    }
    assert failure(api.post("/api/tasks/", JOB | parts, format="multipart")) == expected


@pytest.mark.parametrize(
    "query", ["limit=0", "limit=501", "limit=x", "after=7", "status=done", "limit=1&limit=2"]
)
def test_a_bad_query_names_its_parameter(api, query):
    assert failure(api.get(f"/api/tasks/?{query}")) == (400, "invalid", query.partition("=")[0])


def test_a_mistyped_filter_is_not_ignored(api):
    assert failure(api.get("/api/tasks/?state=failed")) == (400, "unknown_field", "state")


@pytest.mark.parametrize("key", ["k" * 256, ""])
def test_a_bad_key_names_its_header(api, key):
    sent = api.post("/api/tasks/", JOB, headers={"Idempotency-Key": key})
    assert failure(sent)[::2] == (400, "Idempotency-Key")


@pytest.mark.parametrize("url", ["tasks/7/", "tasks/%00/events/", "asks/x/", "asks/é/"])
def test_a_malformed_id_is_not_found(api, url):
    assert failure(api.get(f"/api/{url}")) == (404, "not_found", None)


def test_a_damaged_task_says_so_and_spoils_no_list(api, noeta):
    url = f"/api/tasks/{noeta.start('echo', 'Hi')}/"
    Stream.objects.update(head_hash=bytes(32))
    assert failure(api.get(f"{url}state/")) == (500, "damaged_log", None)
    assert "damaged" in api.get(url).json()["problem"]
    assert len(api.get("/api/tasks/").json()["results"]) == 1


def test_a_database_that_is_away(api, monkeypatch):
    def away(self):
        raise OperationalError("password=secret")

    monkeypatch.setattr(Client, "tasks", away)
    response = api.get("/api/tasks/")
    assert failure(response) == (503, "unavailable", None) and b"secret" not in response.content
