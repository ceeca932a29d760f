"""tests/host/project, deployed in each way."""

import json

import pytest
import requests
from websockets.sync.client import connect

from tests.support.processes import ROOT, wait_for

pytestmark = pytest.mark.cluster

PREFIX = "/tools/agents"
ANSWER = "Your money is on its way."


@pytest.fixture
def host(project):
    settings = "tests.host.project.settings"
    project.environ |= {"DJANGO_SETTINGS_MODULE": settings, "PYTHONPATH": str(ROOT)}
    return project


def set_up(host):
    host.run("shell", "-c", SET_UP)


SET_UP = """
from django.core.management import call_command
from tests.host.project.people import add_people

call_command("migrate")
call_command("check", databases=["default"], fail_level="WARNING")
call_command("makemigrations", check=True)
add_people()
"""


def start_task(host, ann):
    return ann.post(f"{host.url}/tickets/").json()["task"]


def approve(host):
    api, manager = f"{host.url}{PREFIX}/api", host.sign_in("/enter/", "max@example.com")
    (ask,) = wait_for(lambda: manager.get(f"{api}/asks/").json()["results"])
    assert manager.post(f"{api}/asks/{ask['id']}/approve/", json={}).ok
    return manager


@pytest.mark.parametrize("deployment", ["asgi-with-pool", "wsgi-without-pool"])
def test_a_refund_beside_all_that_the_host_has(host, deployment):
    is_asgi = deployment == "asgi-with-pool"
    host.environ["HOST_POOL"] = "on" * is_asgi
    set_up(host)
    if is_asgi:
        host.start("noeta", "serve", "--port", host.port, "--processes", 2)
    else:
        host.start("runserver", "--noreload", host.port)
        host.start("noeta", "worker")
    host.start("qcluster")
    host.wait_until_serving()
    pages = host.url + PREFIX

    assert requests.get(f"{host.url}/open/").text == "Version v1"
    assert requests.get(f"{pages}/api/tasks/").status_code == 401
    assert requests.get(f"{pages}/api/tasks/", auth=("ann@example.com", "pw")).status_code == 401
    assert requests.get(f"{pages}/").url == f"{host.url}/enter/?next={PREFIX}/"
    assert requests.get(f"{host.url}/assets/noeta/live.js").ok

    ann = host.sign_in("/enter/", "ann@example.com")
    assert ann.post(f"{host.url}/tickets/", {"fail": 1}).status_code == 500
    task = start_task(host, ann)
    assert [each["id"] for each in ann.get(f"{pages}/api/tasks/").json()["results"]] == [task]
    manager = approve(host)

    # The receipt is the tool's `async_task`, which the host's own cluster runs.
    wait_for(lambda: ann.get(f"{host.url}/tickets/").json()[0]["receipts"], what="the receipt")
    (ticket,) = ann.get(f"{host.url}/tickets/").json()
    assert (ticket["refunds"], ticket["receipts"]) == (1, 1)
    wait_for(lambda: ANSWER in ann.get(f"{pages}/tasks/{task}/").text, what="the answer")
    page = ann.get(f"{pages}/tasks/{task}/").text
    assert page.index("Acme Limited") < page.index(f'href="{PREFIX}/inbox/"')
    office = f"{host.url}/office"
    assert "max@example.com" in manager.get(f"{office}/noeta_dispatch/task/{task}/change/").text
    assert task in manager.get(f"{office}/project/ticket/{ticket['id']}/change/").text

    if is_asgi:
        assert_both_sockets_work(host, ann, task)
        assert host.run("noeta", "run", "mirror", "Who?", "--user", "ann@example.com") == (
            "ann@example.com\n"
        )
    assert host.output.count("Traceback") == 1


def assert_both_sockets_work(host, session, task):
    base, cookie = f"ws://127.0.0.1:{host.port}", f"sessionid={session.cookies['sessionid']}"
    options = {"origin": host.url, "additional_headers": {"Cookie": cookie}, "proxy": None}
    with connect(f"{base}{PREFIX}/ws/tasks/{task}/", **options) as socket:
        assert json.loads(socket.recv(10))["type"] == "TaskCreated"
    with connect(f"{base}/ws/room/", **options) as room:
        room.send("Hello")
        assert room.recv(10) == "Hello"


@pytest.mark.browser
def test_under_wsgi_the_page_polls(host, browse):
    set_up(host)
    host.start("runserver", "--noreload", host.port)
    host.start("noeta", "worker")
    host.wait_until_serving()
    task = start_task(host, host.sign_in("/enter/", "ann@example.com"))
    page = browse(f"{host.url}{PREFIX}/tasks/{task}/")
    page.get_by_label("Email").fill("ann@example.com")
    page.get_by_label("Password").fill("pw")
    page.get_by_role("button", name="Enter").click()
    page.get_by_text("project.change_ticket").first.wait_for()
    page.evaluate("window.neverReloaded = true")
    approve(host)
    page.get_by_text(ANSWER).first.wait_for()
    assert page.evaluate("window.neverReloaded")


@pytest.mark.parametrize("options", [[], ["--parallel", "2"]], ids=["serial", "parallel"])
def test_the_hosts_own_suite_passes(host, options):
    host.environ["HOST_POOL"] = "" if options else "on"
    done = host.attempt(*host.manage, "test", "tests.host.project.suite", *options)
    assert (done.returncode, "Ran 4 tests" in done.stderr) == (0, True), done.stderr
