import pytest

from tests.dispatch.admin.helpers import refund_task


@pytest.fixture
def auditor(make_user):
    return make_user("audrey", "audit_task", is_staff=True)


@pytest.fixture
def approver(make_user):
    return make_user("bob", "operate_task")


@pytest.fixture
def get(client, auditor):
    """get(address, expected status, **query), as the auditor."""
    client.force_login(auditor)

    def fetch(address, status=200, /, **query):
        response = client.get(address, query)
        assert response.status_code == status, address
        return response

    return fetch


@pytest.fixture
def refunded(owner, approver):
    return refund_task(owner, approver)
