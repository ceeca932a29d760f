"""A Policy made of fixed rules. It calls no model, and runs on the same engine as one that does."""

import json
import re
from decimal import Decimal

from dispatch.policy import CallTools, Decision, Finish, View, call

_ORDER = re.compile(r"(?:order\s*#?|#)(\d{1,9})\b", re.IGNORECASE)
# With a dollar sign, or straight after the verb.
_AMOUNT = re.compile(r"(?:\$\s*|refund\s+)(-?[\d.,]*\d)", re.IGNORECASE)
_HELP = 'I follow fixed rules, not a model. Ask me like this: "Refund $10 of order 1001".'


def refund_desk_policy(view: View) -> Decision:
    """Look the orders up, refund the one that the request names, and report."""
    *_, request = (message for message in view.messages if message.role == "user")
    if not view.results:
        return CallTools([call("list_orders")], "Looking up your orders.")
    (result,) = view.results
    if result.failure:
        return Finish(f"No refund was made. {result.text}")
    if _last_tool(view) == "refund":
        return Finish(result.text)
    orders = json.loads(result.text)
    left = {each["number"]: Decimal(each["total"]) - Decimal(each["refunded"]) for each in orders}
    named, amount = _ORDER.search(request.text), _AMOUNT.search(request.text)
    number = int(named[1]) if named and "refund" in request.text.lower() else None
    if number not in left:
        lines = [f"- Order {o['number']}, {o['item']}: ${left[o['number']]} left" for o in orders]
        return Finish("\n".join([_HELP, "", *(lines or ["You have no orders."])]))
    dollars = amount[1] if amount else left[number]
    return CallTools([call("refund", number=number, amount=dollars)], "Asking for the refund.")


def _last_tool(view: View) -> str:
    return [message.calls for message in view.messages if message.calls][-1][0].name
