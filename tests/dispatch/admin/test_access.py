import subprocess
import sys
from urllib.parse import urljoin

import pytest
from django.contrib import admin
from django.urls import reverse

from dispatch.admin.base import AuditAdmin
from dispatch.models import Task
from ledger.models import Link
from tests.dispatch.admin.helpers import text, url
from tests.ledger.support import every_row
from tests.support.processes import ROOT, site_environ

PAGES = [page for page in admin.site._registry.values() if isinstance(page, AuditAdmin)]


@pytest.fixture
def addresses(refunded):
    """One for every route, so that a new route cannot be left out."""
    known = {"task_id": refunded, "seq": 4, "digest": Link.objects.first().blob_id}
    return [
        reverse(f"admin:{route.name}", kwargs={key: known[key] for key in route.pattern.converters})
        for page in PAGES
        for route in page.get_urls()
    ]


def test_an_auditor_reads_every_page_and_changes_no_row(get, addresses):
    before = every_row()
    for address in addresses:
        get(address)
    assert len(addresses) == 20
    assert every_row() == before


def test_staff_without_the_permission_see_nothing(client, owner, addresses):
    owner.is_staff = True
    owner.save()
    client.force_login(owner)
    assert {client.get(address).status_code for address in addresses} == {403}
    assert b"noeta_dispatch" not in client.get(reverse("admin:index")).content
    assert client.get(reverse("admin:app_list", args=["noeta_ledger"])).status_code == 404


def test_others_are_sent_to_sign_in(client, make_user, addresses):
    assert {client.get(address).status_code for address in addresses} == {302}
    client.force_login(make_user("not staff", "audit_task"))
    assert {client.get(address).status_code for address in addresses} == {302}


def test_a_superuser_cannot_write(admin_client, addresses, refunded):
    before = every_row()
    delete = {"action": "delete_selected", "_selected_action": refunded, "post": "yes"}
    assert {admin_client.post(address, delete).status_code for address in addresses} == {405}
    for page in PAGES:
        listing = reverse(f"admin:{page.opts.app_label}_{page.opts.model_name}_changelist")
        for rest in ("add/", f"{refunded}/delete/"):
            assert admin_client.post(listing + rest, delete).status_code == 404
        assert f"{listing}add/".encode() not in admin_client.get(reverse("admin:index")).content
    assert every_row() == before


def test_deleting_users_works_and_the_audit_keeps_their_names(
    admin_client, owner, approver, refunded
):
    for user in (owner, approver):
        address = reverse("admin:auth_user_delete", args=[user.pk])
        assert admin_client.post(address, {"post": "yes"}).status_code == 302
    assert Task.objects.get().owner is None

    page = text(admin_client.get(url("task_change", refunded)))
    assert "The record is intact" in page
    assert f"Started by owner (user:{owner.pk})" in page
    assert f"bob (user:{approver.pk}): Approved" in page


@pytest.mark.parametrize(
    ("rest", "status"),
    [
        ("nonsense/change/", 404),
        ("01900000-0000-7000-8000-000000000000/change/", 404),
        ("{task}/events/999/", 404),
        ("{task}/events/99999999999999999999999/", 404),
        ("{task}/events/1/request/", 404),
        ("{task}/blobs/abc/download/", 404),
        ("{task}/change/?after=-1", 400),
        ("{task}/change/?acted=99999999999999999999", 400),
        ("{task}/change/?after=2147483647&acted=2147483647&decided=2147483647", 200),
        ("{task}/events/?seq=x", 400),
        ("{task}/events/?seq=5000", 200),
        ("{task}/events/4/request/?upto=5000", 200),
        ("?q=%00", 400),
        ("?before=x", 400),
        ("?since=0001-01-01&until=9999-12-31", 200),
        ("../eventlist/?before=99999999999999999999999", 400),
        ("../eventlist/?before=1~x~2", 400),
        ("../eventlist/?actor=nobody", 400),
        ("?owner=%00", 400),
        ("../eventlist/events.csv?type=x", 400),
        ("../wake/?before=99999999999999999999999", 200),
        ("../../noeta_ledger/blob/?before=%00", 400),
        ("../usagereport/?since=2020-01-02&until=2020-01-01", 400),
        ("../usagereport/?since=0001-01-01", 400),
        ("../usagereport/?until=0001-01-01", 200),
        ("../usagereport/?until=9999-12-31", 200),
    ],
)
def test_odd_addresses(client, get, refunded, rest, status):
    assert client.get(urljoin(url("task"), rest.format(task=refunded))).status_code == status


def test_a_bad_position_is_named(get, refunded):
    assert "after: Enter a whole number" in text(get(url("task_change", refunded), 400, after="x"))


@pytest.mark.database_free
def test_a_hosts_own_site_prefix_and_user_model():
    environ = site_environ(DJANGO_SETTINGS_MODULE=f"{__package__}.host.settings")
    command = [sys.executable, "-m", "django", "test", f"{__package__}.host.walk"]
    done = subprocess.run(command, env=environ, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Ran 1 test" in done.stderr
