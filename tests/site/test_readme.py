"""The README's and the tutorial's steps."""

import os
import signal

import pytest

from dispatch.models import Task
from noeta_site.shop.models import Refund
from tests.support import pages
from tests.support.model_server import Call, ModelServer
from tests.support.processes import ROOT


@pytest.mark.browser
@pytest.mark.cluster
def test_a_refund_whose_worker_is_killed_is_made_once(serve, browse, system):
    site = serve(NOETA_DEMO_PAUSE=2, NOETA_LEASE_SECONDS=2)
    page = browse(site.link)
    page.get_by_label("refund-desk").check()
    page.get_by_label("Goal", exact=True).fill("Refund $5 of order 1003")
    with page.expect_websocket() as opened:
        page.get_by_role("button", name="Start task").click()
    page.get_by_role("button", name="Approve", exact=True).click()

    pid = int(site.printed(r"kill -9 (\d+)\n"))
    assert pid in [process.pid for process in site.family()]
    os.kill(pid, signal.SIGKILL)
    page.get_by_text("which has $7.00 left").last.wait_for()
    page.locator("#n-status").get_by_text("Completed").wait_for()
    assert "/ws/tasks/" in opened.value.url

    task = page.url.split("/")[-2]
    for path, text in {
        "/admin/shop/refund/": "1 refund",
        "/admin/auth/user/add/": "Password",
        f"/admin/noeta_dispatch/task/{task}/change/": "Refund $5 of order 1003",
        "/admin/noeta_dispatch/usagereport/": "Usage",
        "/api/docs/": "/api/tasks/",
    }.items():
        assert page.goto(site.url + path).ok
        page.get_by_text(text).filter(visible=True).first.wait_for()

    types = [event.type for event in system.events(task)]
    assert types.count("StepAttemptAbandoned") == 1
    assert site.output.count("The refund is written") == 2
    assert (Task.objects.get().status, Refund.objects.get().amount) == ("completed", 5)


@pytest.mark.database_free
def test_the_tutorials_agent_and_its_test(script, tmp_path):
    pages.apply(ROOT / "docs/tutorial.md", tmp_path)
    with ModelServer([Call("exchange", {"number": 1002, "item": "Teapot"})]) as model:
        ran = script("run", "exchanges", "A teapot.", NOETA_APPS="helpdesk", **model.environ)
    assert ran.returncode == 3, ran.stderr
    assert 'exchange {"number"' in ran.stderr

    tested = script("manage", "test", "helpdesk.tests", NOETA_APPS="helpdesk")
    assert (tested.returncode, "Ran 1 test" in tested.stderr) == (0, True), tested.stderr
