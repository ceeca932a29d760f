import pytest
from django.test import Client as Browser


@pytest.fixture
def signed_in(db):
    """signed_in(user): Django's test client with that user's session."""

    def sign_in(user):
        browser = Browser()
        browser.force_login(user, "django.contrib.auth.backends.ModelBackend")
        return browser

    return sign_in


@pytest.fixture
def web(signed_in, owner):
    return signed_in(owner)


@pytest.fixture
def approver(make_user):
    return make_user("approver", "change_group")
