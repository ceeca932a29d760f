from decimal import Decimal

import pytest

from dispatch.client import Client, Forbidden
from dispatch.testing import run_until_idle
from noeta_site.shop.models import Order, Refund


def settle(client, task):
    run_until_idle()
    for ask in client.asks(task):
        client.approve(ask.id)
    run_until_idle()
    return client.state(task).answer


@pytest.mark.parametrize(
    ("goal", "refunded", "answer"),
    [
        ("Refund $10 of order 1001", "10", "which has $39.00 left"),
        ("please refund 12.5 on #1002.", "12.50", "which has $73.00 left"),
        ("Order 1003: refund it", "12", "which has $0.00 left"),
        ("Refund $50 of order 1001", None, "has $49.00 left to refund"),
        ("Refund $-5 of order 1001", None, "No refund was made"),
        ("Refund $0.001 of order 1001", None, "in whole cents"),
        ("Refund $1,0.0 of order 1001", None, "No refund was made"),
        ("Refund order 7", None, "fixed rules"),
        ("Where is order 1001?", None, "Order 1002, Desk lamp: $85.50 left"),
    ],
)
def test_the_refund_desk(admin, goal, refunded, answer):
    client = Client(admin)
    assert answer in settle(client, client.start("refund-desk", goal))
    amounts = [refund.amount for refund in Refund.objects.all()]
    assert amounts == ([Decimal(refunded)] if refunded else [])


def test_the_refund_desk_holds_a_conversation(admin):
    client = Client(admin)
    task = client.start("refund-desk", "Refund $9 of order 1001", conversation=True)
    assert "$40.00 left" in settle(client, task)
    client.send(task, "Refund order 1001")
    assert "Refunded $40.00" in settle(client, task)


def test_a_customer_sees_only_their_orders_and_cannot_approve(admin, noeta, owner, make_user):
    assert "You have no orders" in settle(noeta, noeta.start("refund-desk", "Refund order 1001"))

    Order.objects.update(customer=owner)
    task = noeta.start("refund-desk", "Refund order 1001")
    with pytest.raises(Forbidden):
        settle(noeta, task)
    Client(make_user("clerk", "approve_refund")).approve(noeta.asks(task).get().id)
    assert "Refunded $49.00" in settle(noeta, task)
