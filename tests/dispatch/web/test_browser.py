"""Chromium, uvicorn, a worker cluster and the Anthropic SDK, all real."""

import io

import pytest
from django.contrib.auth.models import Group
from django.contrib.sessions.models import Session
from PIL import Image
from playwright.sync_api import expect

from dispatch.client import Client
from dispatch.testing import call, run_until_idle
from tests.dispatch.web import scenes
from tests.support.browser import PHONE, axe_violations
from tests.support.model_server import Answer, Call, ModelServer, Think

pytestmark = pytest.mark.browser
APP = "tests.dispatch.web.app"
OPEN_EVERYTHING = """
    document.querySelectorAll("details").forEach((details) => (details.open = true));
    scrollTo(0, 0);
"""


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def start(page, goal):
    page.get_by_role("radio", name="helper").check()
    page.get_by_label("Keep the conversation open").check()
    page.get_by_role("textbox", name="Goal").fill(goal)
    page.keyboard.press("Enter")
    page.wait_for_url("**/tasks/*/")


def say(page, text):
    page.get_by_role("textbox", name="Message").fill(text)
    button(page, "Send").click()


def test_a_conversation_from_start_to_cancel(site, cluster, browse, owner, approver):
    script = [
        [Think("Check it first."), Call("refund", {"number": 7, "amount": "10.00"})],
        Call("ask_user", {"question": "Where to?"}),
        "It goes to your **card**.",
        Answer("A **long** story 🫖\n\nthat never ends", then="stall"),
        Answer("Written across a restart.", then="stall"),
    ]
    with ModelServer(script) as model:
        server = site(APP)
        cluster(APP, **model.environ)
        inbox = browse(f"{server.url}/inbox/", approver)
        listing, page = browse(server.url, owner), browse(server.url, owner)
        items, status, draft = (page.locator(f"#n-{name}") for name in ("items", "status", "draft"))

        start(page, "Refund order 7")
        expect(status).to_have_text("Needs approval")
        expect(button(page, "Approve")).to_have_count(0)
        page.locator(".n-call summary").click()
        page.get_by_role("textbox", name="Message").fill("Half typed")
        expect(inbox.locator("#n-count")).to_have_text("1")
        expect(listing.locator(".n-status")).to_have_text("Needs approval")
        # By keyboard alone: the skip link, then the first control of the ask.
        for key in ("Tab", "Enter", "Tab"):
            inbox.keyboard.press(key)
        expect(button(inbox, "Approve")).to_be_focused()
        inbox.keyboard.press("Enter")
        expect(inbox.locator("main")).to_contain_text("Nothing waits for you")

        page.get_by_role("textbox", name="Your answer").fill("My card")
        expect(page.get_by_text("refunded", exact=True)).to_be_visible()
        expect(page.get_by_role("textbox", name="Message")).to_have_value("Half typed")
        button(page, "Answer").click()
        expect(items.locator(".n-prose strong")).to_have_text("card")
        assert Group.objects.get().name == "7 10.00"

        say(page, "Tell me a story")
        expect(draft).to_contain_text("that never ends")
        expect(draft.locator("strong")).to_have_text("long")
        page.reload()
        expect(page.get_by_role("textbox", name="Message")).to_be_focused()
        expect(draft).to_contain_text("A long story 🫖 that never ends")
        button(page, "Interrupt").click()
        expect(status).to_have_text("Stopped")
        expect(draft).to_be_hidden()
        expect(items).to_contain_text("that never ends Interrupted")

        button(page, "Rewind").last.click()
        button(page, "Go back").click()
        expect(items).to_contain_text("Rewound")
        expect(items).not_to_contain_text("story")
        expect(page.get_by_role("textbox", name="Message")).to_have_value("Tell me a story")

        say(page, "Something short")
        expect(draft).to_contain_text("Written across")
        server.kill()
        expect(page.locator("#n-offline")).to_have_text("Reconnecting…")
        say(page, "While it is down")
        expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
        server.start()
        model.release()
        expect(items).to_contain_text("Written across a restart.")
        expect(page.get_by_text("Written across").locator("visible=true")).to_have_count(1)
        expect(page.get_by_role("textbox", name="Message")).to_have_value("While it is down")
        expect(status).to_have_text("Ready for a message")

        followed = items.inner_text()
        page.reload()
        assert items.inner_text().split() == followed.split()
        button(page, "Cancel task").click()
        button(page, "Cancel it").click()
        expect(status).to_have_text("Cancelled")

        button(page, "Fork").last.click()
        expect(items).to_contain_text("It goes to your card. Forked from")
        expect(listing.locator(".n-status")).to_have_text(["Ready for a message", "Cancelled"])


@pytest.mark.database_free
def test_without_a_socket_the_page_polls(site, browse, noeta, owner):
    looks = [call("find_order", number=number) for number in range(70)]
    task = scenes.run(noeta, [*looks, "First.", "Second."], "The goal", conversation=True)
    url = site(APP, application=f"{APP}.polled:application").url
    page = browse(f"{url}/tasks/{task}/", owner)
    expect(page.get_by_text("First.")).to_be_in_viewport()

    picture = io.BytesIO()
    Image.new("RGB", (9, 9)).save(picture, "PNG")
    for data, outcome in ((b"caf\xe9", "not UTF-8 text"), (picture.getvalue(), "Queued")):
        page.get_by_label("Attach").set_input_files(
            {"name": "é", "mimeType": "x/y", "buffer": data}
        )
        say(page, "Look")
        expect(page.locator("main")).to_contain_text(outcome)
    run_until_idle()
    expect(page.get_by_text("Second.")).to_be_in_viewport()
    expect(page.locator("#n-items img")).to_have_js_property("naturalWidth", 9)

    earlier = page.get_by_role("link", name="Show earlier messages")
    while earlier.count():
        shown = page.locator(".n-call").count()
        earlier.click()
        expect(page.locator(".n-call")).not_to_have_count(shown)
    expect(page.locator(".n-gist")).to_have_text([f"number: {number}" for number in range(70)])

    Session.objects.all().delete()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


@pytest.mark.database_free
def test_the_loser_of_a_race_to_decide_is_told(site, browse, noeta, approver, system):
    scenes.run(noeta, [call("refund", number=7, amount="1.00"), "Done."])
    page = browse(f"{site(APP).url}/inbox/", approver)

    def lose(route):
        system.deny(system.asks().get().id)
        route.continue_()

    page.route("**/inbox/*/", lose)
    button(page, "Approve").click()
    expect(page.locator("main")).to_contain_text("Nothing waits for you")
    expect(page.get_by_role("alert")).to_contain_text("already been decided")


@pytest.mark.database_free
def test_an_edit_cannot_be_lost_to_the_plain_approve_button(site, browse, make_user):
    boss = make_user("boss", is_superuser=True)
    task = scenes.support_case(Client(boss))
    page = browse(f"{site(APP).url}/tasks/{task}/", boss, viewport=PHONE)
    page.get_by_text("Edit the arguments").click()
    expect(button(page, "Approve")).to_be_hidden()
    expect(button(page, "Save and approve")).to_be_in_viewport()

    for arguments, outcome in (
        ("{", "not valid JSON"),
        ('{"number": 7, "amount": 5}', "Waiting for a worker"),
    ):
        page.get_by_label("Arguments as JSON").fill(arguments)
        button(page, "Save and approve").click()
        expect(page.locator("main")).to_contain_text(outcome)
    run_until_idle()
    assert Group.objects.get().name == "7 5"


@pytest.mark.database_free
def test_a_refused_form_says_why_and_keeps_its_text(site, browse, owner):
    page = browse(site(APP).url, owner)
    goal = page.get_by_role("textbox", name="Goal")
    goal.fill("My words")
    many = [{"name": "a.txt", "mimeType": "text/plain", "buffer": b"a"}] * 101
    page.get_by_label("Attach").set_input_files(many)
    button(page, "Start task").click()
    expect(page.get_by_role("alert")).to_have_text("Attach at most 20 files.")

    page.get_by_label("Attach").set_input_files([])
    page.context.clear_cookies(name="csrftoken")
    button(page, "Start task").click()
    expect(page.get_by_role("alert")).to_contain_text("This form has expired")
    expect(goal).to_have_value("My words")


@pytest.mark.database_free
def test_without_a_script(site, browse, make_user):
    boss = make_user("boss", is_superuser=True)
    scenes.run(Client(boss), [call("refund", number=7, amount="1.00"), "Done."])
    page = browse(site(APP).url, boss, java_script_enabled=False)

    page.get_by_role("link", name="Inbox").click()
    page.get_by_label("Reason for denying").fill("Too little")
    page.keyboard.press("Enter")
    expect(page.locator("main")).to_contain_text("is saved: denied")

    page.get_by_role("link", name="Tasks").click()
    page.get_by_role("textbox", name="Goal").fill("No script")
    button(page, "Start task").click()
    say(page, "And more")
    expect(page.locator(".n-queued")).to_contain_text("And more")
    button(page, "Cancel task").click()
    button(page, "Cancel it").click()
    expect(page.locator("#n-status")).to_have_text("Cancelling")


@pytest.mark.database_free
def test_every_page_passes_axe_fits_a_phone_and_calls_no_other_site(site, browse, make_user):
    boss = make_user("boss", is_superuser=True)
    tasks = scenes.every_state(Client(boss))
    url = site(APP).url
    elsewhere = url.replace("127.0.0.1", "localhost")
    images = f"![x]({elsewhere}/x) <img src={elsewhere}/x> <script>throw Error()</script>"
    wide = f"{images}\n\n{'|head' * 40}|\n{'|-' * 40}|\n\n{'w' * 300}"
    tasks["wide"] = scenes.run(Client(boss), [wide], wide)
    approval = f"/tasks/{tasks['approval']}/"
    paths = ["/", "/inbox/", "/login/", f"{approval}timeline/", f"{approval}events/6/"]
    paths += [f"/tasks/{tasks[name]}/" for name in ("approval", "completed", "stopped", "wide")]

    for options in ({"color_scheme": "dark"}, {"viewport": PHONE}):
        page, requested = browse(url, boss, reduced_motion="reduce", **options), set()
        page.on("request", lambda request, seen=requested: seen.add(request.url.split("/")[2]))
        for path in paths:
            page.goto(url + path)
            page.evaluate(OPEN_EVERYTHING)
            assert axe_violations(page) == [], path
            assert page.evaluate("document.scrollingElement.scrollWidth <= innerWidth"), path
        assert requested == {url.split("/")[2]}
