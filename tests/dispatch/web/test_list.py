import re

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection
from django.test import Client as Browser
from django.test.utils import CaptureQueriesContext

from dispatch import agents
from dispatch.agents import Agent
from dispatch.client import Client
from dispatch.models import Task
from dispatch.policy import Finish
from dispatch.testing import call
from dispatch.web.tasks import PAGE_TASKS
from tests.dispatch.web import scenes
from tests.dispatch.web.reading import link, words


def goals(response):
    return re.findall(r'class="n-goal"><a [^>]*>([^<]*)<', response.text)


@pytest.fixture(autouse=True)
def _agent():
    Agent("a")


def test_the_form_starts_one_task_however_often_it_is_sent(web, noeta):
    form = {"agent": "a", "goal": "One\r\ntwo", "conversation": "on", "nonce": "n"}
    first, again = web.post("/", form), web.post("/", form)

    (task,) = noeta.tasks()
    assert first.url == again.url == f"/tasks/{task.id}/"
    assert (task.goal, task.conversation) == ("One\ntwo", True)
    assert web.post("/", form | {"goal": "Changed"}).url != first.url


def test_a_refused_form_keeps_what_was_typed(web):
    response = web.post("/", {"agent": "gone", "goal": "My long goal"})
    assert response.status_code == 400
    assert "no such agent" in words(response)
    assert "My long goal</textarea>" in response.text


@pytest.mark.parametrize("headers", [{}, {"X-Requested-With": "noeta"}])
@pytest.mark.parametrize(
    ("goal", "sizes", "cause"),
    [
        ("語" * 400, [], "The text is over 1000 bytes"),
        ("Read", [1] * 101, "Attach at most 20 files."),
        ("Read", [30_000], "Attach at most 20 files of 1000 bytes each"),
    ],
    ids=["text", "files", "body"],
)
def test_a_form_over_a_limit_says_which(owner, settings, headers, goal, sizes, cause):
    settings.DATA_UPLOAD_MAX_MEMORY_SIZE = 10_000 if sizes[1:] else 1000
    settings.NOETA = {"MAX_FILE_BYTES": 1000}
    browser = Browser(enforce_csrf_checks=True)
    browser.force_login(owner, "django.contrib.auth.backends.ModelBackend")
    form = {"agent": "a", "csrfmiddlewaretoken": browser.get("/").context["csrf_token"]}
    files = [SimpleUploadedFile("a.txt", b"x" * size) for size in sizes]

    response = browser.post("/", form | {"goal": goal, "files": files}, headers=headers)
    assert (response.status_code, cause in words(response)) == (400, True)
    assert browser.post("/", form | {"goal": "Short"}).status_code == 302


def test_a_form_that_cannot_be_parsed_says_so(web):
    response = web.post("/", b"x", content_type="multipart/form-data")
    assert (response.status_code, "cannot be read" in words(response)) == (400, True)


@pytest.mark.parametrize(
    "data", [b"\xef\xbb\xbfn\xc3\xa9,b\r\n1,2\r\n", b"n\xc3\xa9,b\r1,2\r", b"n\xc3\xa9,b\n1,2\n"]
)
def test_text_is_read_as_people_save_it(web, noeta, data):
    upload = SimpleUploadedFile("re\u0301sume\u0301 2024.csv", data)
    page = web.post("/", {"agent": "a", "goal": "Read", "files": upload}, follow=True)

    (file,) = noeta.messages(noeta.tasks().get().id)[0].files
    assert (file.name, file.excerpt) == ("résumé 2024.csv", "né,b\n1,2\n")
    download = web.get(re.search(r'class="n-file" href="([^"]*)"', page.text)[1])
    assert download.getvalue().decode() == "né,b\n1,2\n"
    assert download["Content-Disposition"].endswith("utf-8''r%C3%A9sum%C3%A9%202024.csv")


@pytest.mark.parametrize(
    ("text", "encoding", "cause"),
    [
        ("tea\r\ncafé", "cp1252", "line 2 has the byte 0xE9"),
        ("café", "utf-16", "line 1 has the byte 0xFF"),
        ("tea", "utf-16-le", "NUL bytes"),
    ],
)
def test_a_file_that_is_not_utf8_says_why(web, text, encoding, cause):
    upload = SimpleUploadedFile("menu.txt", text.encode(encoding))
    response = web.post("/", {"agent": "a", "goal": "Read", "files": upload})
    assert response.status_code == 400
    assert re.search(r"menu.txt .*not UTF-8 text.*saved as UTF-8", words(response))
    assert cause in words(response)
    assert not Task.objects.exists()


def test_filters(web, noeta, clock, make_user, signed_in):
    scenes.run(noeta, ["Done."], "Old 100% job", "first", price=scenes.Price(10**6, 0))
    clock.advance(7200)
    scenes.run(noeta, [call("ask_user", question="?")], "New question", "second")
    Client(make_user("ann", "start_task")).start("a", "Hers")
    auditor = signed_in(make_user("auditor", "audit_task"))

    assert goals(web.get("/")) == ["New question", "Old 100% job"]
    for query, expected in {
        "q=100%25": ["Old 100% job"],
        "q=QUESTION": ["New question"],
        "status=attention": ["New question"],
        "status=completed": ["Old 100% job"],
        "agent=first": ["Old 100% job"],
        "cost=1.5": ["Old 100% job"],
        "age=1": ["Hers", "New question"],
        "owner=Ann": ["Hers"],
        "owner=nobody": [],
    }.items():
        assert goals(auditor.get(f"/?{query}")) == expected, query
    assert goals(web.get("/?owner=ann")) == []


@pytest.mark.parametrize("query", ["cursor=x", "status=odd", "cost=NaN", "cost=1e99", "q=%00"])
def test_a_bad_filter_is_named(web, query):
    response = web.get(f"/?{query}")
    assert response.status_code == 400
    assert f"{query.split('=')[0]}:" in words(response)


def test_paging_keeps_its_filter_and_its_place(web, noeta):
    for number in range(PAGE_TASKS + 2):
        noeta.start("a", f"Job {number}")
    first = web.get("/?q=Job")
    noeta.start("a", "Job that came between pages")

    assert "q=Job" in link(first, "Older")
    second = web.get(f"/{link(first, 'Older')}")
    assert (goals(second), link(second, "Older")) == (["Job 1", "Job 0"], None)


@pytest.mark.parametrize("path", ["/", "/inbox/"])
def test_the_number_of_queries_is_constant(path, make_user, signed_in):
    boss, counts = signed_in(make_user("boss", is_superuser=True)), []
    for number in range(4):
        scenes.run(Client(make_user(f"u{number}", "start_task")), [call("ask_user", question="?")])
        with CaptureQueriesContext(connection) as queries:
            assert f"u{number}" in words(boss.get(path))
        counts.append(len(queries))
    assert len(set(counts)) == 1


def test_a_first_visit_leads_somewhere(web, approver, signed_in):
    assert "Choose an agent above" in words(web.get("/"))
    assert "No worker is running" in words(web.get("/"))
    assert "noeta_dispatch.start_task" in words(signed_in(approver).get("/"))
    agents.registry.clear()
    assert "Define your first agent" in words(web.get("/"))


def test_a_rule_based_agent_is_labelled(web, noeta):
    agents.registry.clear()
    Agent("model")
    assert "rule-based" not in words(web.get("/"))
    Agent("rules", policy=lambda view: Finish("Yes."))
    assert "rules rule-based" in words(web.get("/"))
    assert "rules rule-based" in words(web.get(f"/tasks/{noeta.start('rules', 'Go')}/"))
