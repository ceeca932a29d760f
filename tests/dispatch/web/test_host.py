import re

import pytest

from tests.dispatch.web import scenes
from tests.dispatch.web.reading import attribute, words


@pytest.fixture(autouse=True)
def _host(settings):
    settings.ROOT_URLCONF = "tests.dispatch.web.host_urls"
    settings.LOGIN_URL = "/accounts/login/"
    settings.TEMPLATES = [settings.TEMPLATES[0] | {"DIRS": [], "OPTIONS": {}}]


def test_a_project_with_only_the_admin_signs_in_there(client, db):
    assert client.get("/staff/ai/inbox/").url == "/admin/login/?next=/staff/ai/inbox/"


def test_every_address_has_the_prefix(web, noeta):
    for task in scenes.every_state(noeta).values():
        for path in ("", "inbox/", f"tasks/{task}/", f"tasks/{task}/timeline/"):
            page = web.get(f"/staff/ai/{path}")
            addresses = re.findall(r'="(/[^"]*)"', page.text)
            assert {address.split("/")[1] for address in addresses} == {"staff", "static"}


def test_a_project_supplies_its_own_shell(web, settings, tmp_path):
    (tmp_path / "noeta").mkdir()
    (tmp_path / "shell.html").write_text("Acme {% block content %}{% endblock %} Ltd")
    (tmp_path / "noeta/base.html").write_text(
        '{% extends "shell.html" %}'
        "{% block content %}{% block noeta_body %}{% endblock %}{% endblock %}"
    )
    settings.TEMPLATES = [settings.TEMPLATES[0] | {"DIRS": [tmp_path]}]
    assert re.fullmatch(
        "Acme .*Tasks Inbox .*Nothing waits.* Ltd", words(web.get("/staff/ai/inbox/"))
    )


def test_a_project_adds_a_stylesheet(web, settings, tmp_path):
    (tmp_path / "noeta").mkdir()
    (tmp_path / "noeta/page.html").write_text(
        '{% extends "noeta/page.html" %}'
        '{% block noeta_head %}{{ block.super }}<link href="acme.css">{% endblock %}'
    )
    settings.TEMPLATES = [settings.TEMPLATES[0] | {"DIRS": [tmp_path]}]
    page = web.get("/staff/ai/inbox/").text
    assert page.index("noeta/base.css") < page.index("acme.css") < page.index("Nothing waits")


def test_numbers_that_scripts_read_are_not_localised(web, noeta, settings):
    settings.USE_THOUSAND_SEPARATOR, settings.USE_I18N = True, False
    task = scenes.run(noeta, ["Done."], budget={"tokens": 50_000})
    assert attribute(web.get(f"/staff/ai/tasks/{task}/"), "max") == "50000"
