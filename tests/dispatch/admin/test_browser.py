import pytest
from playwright.sync_api import expect

from dispatch.admin import trail
from dispatch.testing import call
from tests.dispatch.admin.helpers import find_order, url
from tests.dispatch.engine.helpers import run
from tests.ledger.support import seq_of, tamper
from tests.support.browser import PHONE, axe_violations

pytestmark = [pytest.mark.browser, pytest.mark.database_free]


def check(page):
    """The header and the sidebar are Django's."""
    assert axe_violations(page, ".noeta") == []


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_an_auditor_answers_the_question(site, browse, auditor, refunded, scheme):
    page = browse(f"{site().url}/admin/", auditor, color_scheme=scheme)
    page.get_by_role("link", name="Tasks", exact=True).click()
    page.get_by_label("Search").fill("kettle")
    page.get_by_role("button", name="Filter").click()
    check(page)
    page.get_by_role("link", name="My kettle is broken").click()

    # Why, who approved it, and has anyone touched the record?
    action = page.locator(".action")
    expect(action).to_contain_text("It arrived cracked, so I will refund it.")
    expect(action).to_contain_text("bob")
    expect(action).to_contain_text("Approved, with the arguments changed")
    expect(page.locator("#verdict")).to_contain_text("The record is intact")
    check(page)

    # What had the model seen?
    action.get_by_role("link", name="What the model saw").click()
    expect(page.locator("#digest")).to_contain_text("This is the exact request")
    expect(page.get_by_text("Refund only what arrived damaged.")).to_be_visible()
    expect(page.locator(".message.tool")).to_contain_text("Arrived cracked")
    check(page)

    page.locator("#outcome").get_by_role("link").click()
    page.get_by_role("link", name="Forward").click()
    expect(page.locator("#content h1")).to_contain_text("AskOpened")
    expect(page.locator("#changes")).to_contain_text("written by the Engine")
    check(page)
    page.get_by_label("Seq").fill("1")
    page.get_by_role("button", name="Go").click()
    expect(page.locator("#content h1")).to_have_text("#1 TaskCreated")

    approval = seq_of(refunded, "TaskWoken")
    tamper("UPDATE noeta_event SET actor = 'user:99' WHERE seq = ?", approval)
    page.get_by_role("link", name="Timeline from here").click()
    expect(page.locator("#verdict")).to_contain_text(f"#{approval}: the event does not match")
    expect(page.locator(f"#seq-{approval}")).to_contain_text("fault")
    check(page)

    page.goto(page.url.partition("/admin/")[0] + url("usagereport"))
    assert page.locator("svg.columns rect").first.bounding_box()["height"] > 100
    page.locator(".tabs").get_by_role("link", name="model").click()
    expect(page.locator("figure").first).to_contain_text("$0.0340")
    check(page)
    with page.expect_download() as saved:
        page.get_by_role("link", name="Download as CSV").click()
    assert "test-model" in saved.value.path().read_text()


def test_a_long_log_gets_its_verdict_after_loading_and_fits_a_phone(site, browse, auditor, noeta):
    script = [call("find_order", number=n) for n in range(trail.VERIFY_INLINE // 4)]
    task = run(noeta, [*script, "Done."], tools=[find_order])
    page = browse(site().url + url("task_change", task), auditor, viewport=PHONE)
    expect(page.locator("#verdict")).to_contain_text("The record is intact")
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
