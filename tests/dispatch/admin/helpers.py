import html
import re
from decimal import Decimal

from django.urls import reverse
from django.utils.html import strip_tags

from dispatch.agents import Agent, tool
from dispatch.client import Client
from dispatch.providers.base import Price, Reply
from dispatch.testing import call, run_until_idle
from ledger.messages import Usage
from tests.dispatch.engine.helpers import Spy


def url(page, *args):
    """url("task_event", id, 3), or url("wake") for a list."""
    app = "ledger" if page in ("blob", "tombstone") else "dispatch"
    return reverse(f"admin:noeta_{app}_{page if '_' in page else f'{page}_changelist'}", args=args)


def text(response, section=None):
    """What a reader sees on the page, or in the section with that id."""
    page = response.content.decode().partition('<div class="noeta">')[2]
    if section:
        page = re.search(f'<section id="{section}">.*?</section>', page, re.DOTALL)[0]
    return " ".join(html.unescape(strip_tags(page.replace("</t", " </t"))).split())


def body(response):
    return b"".join(response.streaming_content)


@tool(effect="read")
def find_order(number: int) -> dict:
    """Look up an order."""
    return {"number": number, "item": "Kettle", "total": "49.00", "note": "Arrived cracked"}


@tool(effect="atomic", approval="noeta_dispatch.operate_task")
def refund(number: int, amount: Decimal) -> str:
    """Refund part or all of an order."""
    return f"Refunded ${amount} of order {number}."


def refund_task(customer, approver, goal="My kettle is broken. Please refund it.", **options):
    """The model proposes $49.00, and the approver makes it $40.00."""
    proposal = call("refund", number=1001, amount="49.00")
    script = [
        Reply("", (call("find_order", number=1001),), usage=Usage(800, 20)),
        Reply("It arrived cracked, so I will refund it.", (proposal,), usage=Usage(900, 40)),
        Reply("You have been refunded.", usage=Usage(1000, 10)),
    ]
    model = Spy(script, name="test-model", price=Price(10, 100))
    Agent("desk", "Refund only what arrived damaged.", tools=[find_order, refund], model=model)
    task = Client(customer).start("desk", goal, **options)
    run_until_idle()
    deciding = Client(approver)
    deciding.approve(deciding.asks().get().id, {"number": 1001, "amount": "40.00"})
    run_until_idle()
    return task
