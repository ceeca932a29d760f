import logging
import os
import time
from decimal import Decimal
from typing import Any

from django.conf import settings

from dispatch.agents import Agent, ToolContext, ToolError, tool
from dispatch.toolkit import ask_user
from noeta_site.shop.desk import refund_desk_policy
from noeta_site.shop.models import Order, Refund

logger = logging.getLogger("noeta.shop")


@tool(effect="read")
def list_orders(ctx: ToolContext) -> list[dict[str, Any]]:
    """List the customer's orders, with how much of each has been refunded."""
    orders = Order.objects.filter(customer=ctx.user).prefetch_related("refunds")
    return [
        {"number": each.number, "item": each.item, "total": each.total, "refunded": each.refunded}
        for each in orders
    ]


@tool(effect="atomic", approval="shop.approve_refund", timeout=30 + settings.SHOP_PAUSE_SECONDS)
def refund(ctx: ToolContext, number: int, amount: Decimal) -> str:
    """Refund part or all of one of the customer's orders.

    Args:
        number: The order's number.
        amount: In dollars.
    """
    order = Order.objects.select_for_update().get(customer=ctx.user, number=number)
    left = order.total - order.refunded
    if not 0 < amount <= left or amount != round(amount, 2):
        raise ToolError(f"Order {number} has ${left} left to refund, in whole cents.")
    Refund.objects.create(order=order, amount=amount, task_id=ctx.task_id)
    if seconds := settings.SHOP_PAUSE_SECONDS:
        logger.warning(
            "The refund is written, and commits in %g s. To crash its worker: kill -9 %d",
            seconds,
            os.getpid(),
        )
        time.sleep(seconds)
    return f"Refunded ${amount:.2f} of order {number}, which has ${left - amount:.2f} left."


support = Agent(
    "support",
    "You help the customers of a small shop with their orders. Look an order up before you "
    "refund it, and ask when the order or the amount is unclear.",
    description="The demo shop's support agent. It looks up orders and refunds them.",
    tools=[list_orders, refund, ask_user],
    budget={"tokens": 500_000},
)

refund_desk = Agent(
    "refund-desk",
    description='Rule-based, with no model or key. Try "Refund $10 of order 1001".',
    tools=[list_orders, refund],
    policy=refund_desk_policy,
)
