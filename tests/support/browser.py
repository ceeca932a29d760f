"""Real Chromium against a real server. tests/conftest.py makes these fixtures available.

    @pytest.mark.browser
    def test_it(site, browse, owner):
        page = browse(site("tests.some.app").url, owner)    # signed in, at the site's root

A test fails if one of its pages raises, or breaks the content security policy.
"""

import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from django.conf import settings
from django.test import Client

from tests.support.chromium import find_chromium
from tests.support.postgres import free_port
from tests.support.processes import ROOT, site_environ, wait_for

PHONE = {"width": 390, "height": 844}
DESKTOP = {"width": 1280, "height": 860}


class Site:
    """The bundled site under uvicorn, on the test database. `apps` supply its agents."""

    def __init__(self, *apps, application="noeta_site.asgi:application", **environ):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._application = application
        self._environ = site_environ(
            NOETA_APPS=",".join(apps), SECRET_KEY=settings.SECRET_KEY, **environ
        )
        self._log = tempfile.NamedTemporaryFile("w+", prefix="noeta-site-")  # noqa: SIM115

    @property
    def output(self):
        return Path(self._log.name).read_text()

    def start(self):
        command = [sys.executable, "-m", "uvicorn", self._application, "--port", str(self.port)]
        self.process = subprocess.Popen(
            [*command, "--lifespan", "off", "--no-access-log"],
            cwd=ROOT,
            env=self._environ,
            stdout=self._log,
            stderr=subprocess.STDOUT,
        )
        wait_for(self._is_listening, what="the server")
        return self

    def _is_listening(self):
        assert self.process.poll() is None, self.output
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        self.kill()
        print(self.output)
        self._log.close()


def session_of(user):
    """The key of a new signed-in session."""
    client = Client()
    client.force_login(user, "django.contrib.auth.backends.ModelBackend")
    return client.cookies[settings.SESSION_COOKIE_NAME].value


def axe_violations(page, within=None):
    from axe_playwright_python.sync_playwright import Axe

    found = Axe().run(page, context=within).response["violations"]
    return [(rule["id"], node["html"]) for rule in found for node in rule["nodes"]]


@pytest.fixture
def site(transactional_db):
    """site("tests.some.app", **environ) starts a `Site`."""
    started = []

    def start(*apps, **options):
        started.append(Site(*apps, **options))
        return started[-1].start()

    yield start
    for each in started:
        each.close()


@pytest.fixture(scope="module")
def chromium():
    """For one module only, since Playwright keeps an event loop running on this thread."""
    executable = find_chromium()
    if not executable:
        pytest.skip("Chromium is not on the PATH, so the browser tests are left out.")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=20_000)
    with pytest.MonkeyPatch.context() as patch, sync_playwright() as playwright:
        # Django would take that loop for async code, and refuse queries.
        patch.setitem(os.environ, "DJANGO_ALLOW_ASYNC_UNSAFE", "1")
        browser = playwright.chromium.launch(executable_path=executable)
        yield browser
        browser.close()


@pytest.fixture
def browse(chromium):
    """browse(url, user=None, **options of a Playwright context) opens a page of its own."""
    contexts, faults = [], []

    def note(message):
        if "Content Security Policy" in message.text:
            faults.append(message.text)

    def open_page(url, user=None, **options):
        context = chromium.new_context(**{"viewport": DESKTOP} | options)
        contexts.append(context)
        if user:
            cookie = {"name": settings.SESSION_COOKIE_NAME, "value": session_of(user)}
            context.add_cookies([cookie | {"url": "/".join(url.split("/")[:3])}])
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", note)
        page.goto(url)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []
