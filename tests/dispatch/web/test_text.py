"""What people, models and tools write stays text."""

import pytest
from django.test import Client as Browser

from dispatch.testing import call
from dispatch.web import text
from tests.dispatch.web import scenes

MARKUP = '"></textarea><b id="loose">&amp;'


def test_markup_is_escaped_on_every_page(web, noeta):
    script = [
        [MARKUP, call(MARKUP, **{MARKUP: MARKUP}), call("set_todos", todos=[{"text": MARKUP}])],
        [call("write", name="<b id=loose>", text=MARKUP)],
        call("ask_user", question=MARKUP, choices=[MARKUP]),
    ]
    task = scenes.run(noeta, script, MARKUP, files=[("<b id=loose>.txt", MARKUP)])
    noeta.send(task, MARKUP)
    base = f"/tasks/{task}/"
    events = [f"{base}events/{event.seq}/" for event in noeta.events(task)]
    for url in ("/", f"/?q={MARKUP}&agent={MARKUP}", "/inbox/", base, f"{base}timeline/", *events):
        page = web.get(url)
        assert "&lt;b id=" in page.text
        assert "<b id=" not in page.text, url


@pytest.mark.parametrize(
    ("source", "html"),
    [
        ("<script>x</script>", "<p>&lt;script&gt;x&lt;/script&gt;</p>"),
        ("[a](javascript:x)", "<p>[a](javascript:x)</p>"),
        ("[a](/logout/)", '<p><a rel="noopener noreferrer nofollow">a</a></p>'),
        (
            "![a](https://example.com/a.png)",
            '<p>!<a href="https://example.com/a.png" rel="noopener noreferrer nofollow">a</a></p>',
        ),
        ("# **A**", "<h3><strong>A</strong></h3>"),
    ],
)
def test_markdown_fetches_and_runs_nothing(source, html):
    assert text.markdown(source).strip() == html


def test_a_table_brings_no_style_attribute():
    assert "style" not in text.markdown("| a |\n|--:|\n| 1 |")


def test_arguments_are_shown_exactly():
    assert text.fields('{"b": 0.10000000000000000001, "a": "x\\ny", "c": ""}') == [
        ("b", "0.10000000000000000001"),
        ("a", "x\ny"),
        ("c", '""'),
    ]
    for broken in ('{"a":1 "b":2}', "[1]", '{"a": "\\ud83d"}', '{"a":' + "[" * 100_000):
        assert text.fields(broken) == [("as written", broken)]


def test_an_approver_sees_the_characters_that_only_a_model_would_read(web, noeta):
    scenes.run(noeta, [call("book_courier", address="1\u202e0\u2060\U000e0041")])
    page = web.get(f"/tasks/{noeta.tasks().get().id}/").text
    # In the call's summary, in its card and in the ask.
    assert page.count("1⟨U+202E⟩0⟨U+2060⟩⟨U+E0041⟩") == 3


def test_a_cards_line_counts_a_list_of_objects():
    arguments = '{"todos": [{"text": "a"}, {}], "one": [{}], "name": "x"}'
    assert text.gist(arguments) == "todos: 2 items, one: 1 item, name: x"


@pytest.mark.parametrize("name", ["page.html", "image.svg", 'a"\r\nb.txt', ""])
def test_files_only_download(web, noeta, name):
    task = scenes.run(noeta, ["Done."], files=[("page.html", "<script>x</script>")])
    digest = noeta.messages(task)[0].files[0].ref.hash
    response = web.get(f"/tasks/{task}/files/{digest}/", {"name": name})
    assert response["Content-Type"] == "application/octet-stream"
    assert response["Content-Disposition"].startswith("attachment;")
    assert "sandbox" in response["Content-Security-Policy"]


def test_forms_need_their_csrf_token_even_without_the_middleware(owner, settings):
    settings.MIDDLEWARE = [name for name in settings.MIDDLEWARE if "csrf" not in name]
    browser = Browser(enforce_csrf_checks=True)
    browser.force_login(owner, "django.contrib.auth.backends.ModelBackend")
    assert browser.post("/", {"agent": "a", "goal": "x"}).status_code == 403
