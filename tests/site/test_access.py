"""Signing in, and what the site's settings promise of every response."""

import io
import logging
from datetime import datetime, timedelta

import pytest
from django.contrib.auth.models import User
from django.core.management import CommandError, call_command
from django.test import Client as Browser
from django.views.defaults import server_error

from noeta_site import signin
from noeta_site.logs import PlaceFormatter
from noeta_site.shop.models import Order


def printed_link(*arguments):
    out = io.StringIO()
    call_command("signin", *arguments, stdout=out)
    return out.getvalue().strip()


def signs_in(link):
    browser = Browser()
    assert browser.get(link).status_code == 302
    return "_auth_user_id" in browser.session


def test_the_first_admin_has_orders_and_no_password(admin):
    assert admin.is_superuser
    assert not admin.has_usable_password()
    assert signin.first_admin() == admin
    assert [order.customer for order in Order.objects.all()] == [admin] * 3


def test_no_admin_is_added_to_a_site_that_has_users(owner):
    assert signin.first_admin() is None
    with pytest.raises(CommandError, match="no active admin"):
        printed_link()
    assert User.objects.get() == owner


def test_each_link_works_once(admin):
    for _ in range(3):
        link = printed_link("--port", "8123")
        assert link.startswith("http://127.0.0.1:8123/login/")
        assert [signs_in(link), signs_in(link)] == [True, False]


def test_a_link_is_for_one_active_user_and_one_hour(admin, owner, monkeypatch):
    link = printed_link("owner")
    assert not signs_in(link.replace(f"/{owner.pk}/", f"/{admin.pk}/"))
    assert not signs_in(link.replace(f"/{owner.pk}/", f"/{10**30}/"))
    with monkeypatch.context() as later:
        later.setattr(signin._Tokens, "_now", lambda _: datetime.now() + timedelta(minutes=61))
        assert not signs_in(link)
    User.objects.filter(pk=owner.pk).update(is_active=False)
    assert not signs_in(link)
    User.objects.filter(pk=owner.pk).update(is_active=True)
    assert signs_in(link)


def test_a_used_link_says_how_to_get_another(client, admin):
    page = client.get(f"/login/{admin.pk}/used/", follow=True).text
    assert "has been used" in page
    assert "noeta signin" in page


@pytest.mark.parametrize("page", ["/login/", "/admin/login/"])
def test_five_wrong_passwords_lock_that_name_at_that_address(client, settings, make_user, page):
    settings.AXES_ENABLED = True
    make_user("ann", is_staff=True)
    make_user("bob", is_staff=True)

    def attempt(name, password, address="127.0.0.1"):
        form = {"username": name, "password": password}
        return Browser().post(page, form, REMOTE_ADDR=address).status_code

    assert [attempt("ann", "guess") for _ in range(5)] == [200, 200, 200, 200, 429]
    assert attempt("ann", "pw") == 429
    assert attempt("bob", "pw") == 302
    assert attempt("ann", "pw", "127.0.0.2") == 302


def test_logging_out(client, owner):
    client.force_login(owner)
    assert client.post("/logout/").url == "/login/"
    assert client.get("/").url == "/login/?next=/"


@pytest.mark.parametrize("page", ["/", "/login/", "/admin/", "/api/docs/", "/no-such-page/"])
def test_every_page_has_a_strict_policy(client, admin, page):
    client.force_login(admin)
    policy = client.get(page)["Content-Security-Policy"]
    scripts = [part for part in policy.split("; ") if part.startswith("script-src")]
    assert "default-src 'none'" in policy
    assert "unsafe" not in "".join(scripts)
    assert "*" not in policy


def test_error_pages_are_the_sites_own(client, rf):
    pages = {
        "Page not found": client.get("/no-such-page/"),
        "has expired": Browser(enforce_csrf_checks=True).post("/login/"),
        "went wrong": server_error(rf.get("/")),
    }
    for text, response in pages.items():
        assert text in response.text
        assert "noeta/base.css" in response.text


def test_static_files_need_no_collectstatic(client):
    response = client.get("/static/admin/css/base.css")
    assert b"body" in response.getvalue()


def test_log_lines_show_the_task_and_seq():
    def line(**extra):
        record = logging.makeLogRecord({"msg": "Failed", "exc_text": "Traceback", **extra})
        return PlaceFormatter().format(record)

    assert line(task_id="t1", seq=0) == "Failed task_id=t1 seq=0\nTraceback"
    assert line() == "Failed\nTraceback"
