from datetime import timedelta
from io import StringIO

import pytest
from django.core.management import CommandError, call_command
from django.test import Client
from django.utils import timezone
from knox.models import AuthToken

from tests.dispatch.api.conftest import client_for, failure

JOB = {"agent": "echo", "goal": "Hi"}


def token(*arguments):
    out = StringIO()
    call_command("noeta", "token", *arguments, stdout=out, stderr=StringIO())
    return out.getvalue().strip()


def get(secret):
    return Client().get("/api/tasks/", headers={"Authorization": f"Bearer {secret}"})


def test_a_token_works_until_it_is_revoked(owner):
    secret, other = token("create", "owner"), token("create", "owner", "--days", "0")
    assert get(secret).status_code == 200
    assert secret not in str(list(AuthToken.objects.values()))
    first, second = token("list", "owner").splitlines()
    assert secret not in first and second.endswith("never expires")

    token("revoke", first.split()[0])
    assert (get(secret).status_code, get(other).status_code) == (401, 200)
    token("revoke", other)
    assert (get(other).status_code, token("list")) == (401, "")


def test_a_token_expires_whatever_the_hosts_knox_does(owner, settings):
    settings.REST_KNOX = {"AUTO_REFRESH": True, "TOKEN_TTL": timedelta(days=999)}
    secret = token("create", "owner")
    assert get(secret).status_code == 200
    assert (AuthToken.objects.get().expiry - timezone.now()).days == 89
    AuthToken.objects.update(expiry=timezone.now())
    assert get(secret).status_code == 401


def test_an_inactive_users_token_is_dead(owner):
    secret, owner.is_active = token("create", "owner"), False
    owner.save()
    assert get(secret).status_code == 401
    with pytest.raises(CommandError, match="inactive"):
        token("create", "owner")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["create", "nobody"], "no user nobody"),
        (["create", "owner", "--days", "-1"], "--days"),
        (["revoke", "noeta_"], "no token"),
    ],
)
def test_the_command_explains_a_mistake(owner, arguments, said):
    token("create", "owner")
    with pytest.raises(CommandError, match=said):
        token(*arguments)
    assert AuthToken.objects.count() == 1


@pytest.mark.parametrize("secret", ["", "wrong", "two words", "\xff\xfe", "a\0b", "x" * 10_000])
def test_a_bad_token_is_401(db, secret):
    response = get(secret)
    assert failure(response) == (401, "authentication_failed", None)
    assert response["WWW-Authenticate"] == "Bearer"


def test_the_listed_id_is_not_enough(owner):
    secret = token("create", "owner")
    assert get(secret[:15]).status_code == get(secret[:-1] + "x").status_code == 401


def test_a_session_needs_its_csrf_token(owner):
    browser = Client(enforce_csrf_checks=True)
    assert failure(browser.get("/api/tasks/")) == (401, "not_authenticated", None)
    browser.force_login(owner)
    assert failure(browser.post("/api/tasks/", JOB)) == (403, "csrf_failed", None)
    headers = {"X-CSRFToken": str(browser.get("/api/docs/").context["csrf_token"])}
    assert browser.post("/api/tasks/", JOB, headers=headers).status_code == 201
    assert browser.post("/api/tasks/", JOB, "application/json", headers=headers).status_code == 201
    torn = browser.post("/api/tasks/", "{", "application/json", headers=headers)
    assert failure(torn) == (400, "malformed", "body")


def test_throttles_count_each_users_reads_and_writes_apart(api, make_user, settings):
    settings.NOETA = {"API_READS_PER_MINUTE": 3, "API_WRITES_PER_MINUTE": 2}
    assert [api.get("/api/tasks/").status_code for _ in range(4)] == [200, 200, 200, 429]
    assert [api.post("/api/tasks/", JOB).status_code for _ in range(3)] == [201, 201, 429]
    refused = api.get("/api/asks/")
    assert failure(refused) == (429, "throttled", None) and 0 < int(refused["Retry-After"]) <= 60
    assert client_for(make_user("other")).get("/api/tasks/").status_code == 200
