import pytest
from django.contrib import admin
from django.contrib.auth.models import Group
from django.urls import include, path

from dispatch.admin import SubjectTasksMixin, register
from dispatch.agents import Agent
from dispatch.client import Client, Invalid
from dispatch.subjects import tasks_about

# One site without the audit pages, and one with them.
plain = admin.AdminSite("plain")
full = admin.AdminSite("full")
register(full)


@admin.register(Group, site=plain)
@admin.register(Group, site=full)
class GroupAdmin(SubjectTasksMixin, admin.ModelAdmin):
    pass


urlpatterns = [
    path("plain/", plain.urls),
    path("full/", full.urls),
    path("", include("dispatch.urls")),
]
pytestmark = pytest.mark.urls(__name__)


@pytest.fixture
def group(db):
    return Group.objects.create(name="Kettles")


@pytest.fixture
def clerk(make_user):
    return make_user("clerk", "start_task", "change_group", "add_group", is_staff=True)


@pytest.fixture
def tasks(group, clerk, noeta):
    Agent("a")
    noeta.start("a", "About another", subject=Group.objects.create(name="Lamps"))
    noeta.start("a", "About nothing")
    return [
        Client(clerk).start("a", "The clerk's <b>", subject=group),
        noeta.start("a", "Someone else's", subject=group),
    ]


def test_the_lookup_shows_only_what_the_client_may_see(group, tasks, clerk, auditor, system):
    def found(client):
        return [task.id for task in tasks_about(group, client)]

    assert found(Client(clerk)) == tasks[:1]
    assert found(Client(auditor)) == found(system) == tasks[::-1]
    with pytest.raises(Invalid):
        tasks_about(Group(name="Unsaved"), system)


def test_the_mixin_lists_a_users_own_tasks(client, group, tasks, clerk):
    client.force_login(clerk)
    page = client.get(f"/full/auth/group/{group.pk}/change/").text
    assert f'<a href="/tasks/{tasks[0]}/">The clerk&#x27;s &lt;b&gt;</a>' in page
    assert tasks[1] not in page
    assert "About" not in page


def test_the_mixin_sends_an_auditor_to_the_audit_if_the_site_has_one(admin_client, group, tasks):
    for site, link in (("full", "/full/noeta_dispatch/task/{}/change/"), ("plain", "/tasks/{}/")):
        page = admin_client.get(f"/{site}/auth/group/{group.pk}/change/").text
        assert all(f'href="{link.format(task)}"' in page for task in tasks)


def test_the_mixin_keeps_the_hosts_template(
    admin_client, group, tasks, settings, tmp_path, monkeypatch
):
    (tmp_path / "own.html").write_text(
        '{% extends "admin/change_form.html" %}{% block after_related_objects %}Ours{% endblock %}'
    )
    settings.TEMPLATES = [settings.TEMPLATES[0] | {"DIRS": [tmp_path]}]
    monkeypatch.setattr(GroupAdmin, "change_form_template", "own.html")
    page = admin_client.get(f"/full/auth/group/{group.pk}/change/").text
    assert page.index("Ours") < page.index("Agent tasks")


def test_the_hosts_form_still_works(client, group, tasks, clerk):
    client.force_login(clerk)
    assert "Agent tasks" not in client.get("/full/auth/group/add/").text
    address = f"/full/auth/group/{group.pk}/change/"
    assert "This field is required" in client.post(address, {"name": ""}).text
    assert client.post(address, {"name": "Pots"}).status_code == 302
    assert Group.objects.get(pk=group.pk).name == "Pots"
