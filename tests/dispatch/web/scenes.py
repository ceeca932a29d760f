"""Tasks in every state that the pages show, made by the real engine."""

from decimal import Decimal

from django.contrib.auth.models import Group

from dispatch.agents import Agent, Budget, tool
from dispatch.providers.base import Price, ProviderError, Reply
from dispatch.testing import ScriptedModel, call, run_until_idle
from dispatch.toolkit import ask_user, set_todos, wait_for_signal, write
from ledger.messages import Thinking, Usage

APPROVER = "auth.change_group"
ANSWER = """\
Order **1042** was delivered on Tuesday, and the courier noted damage to the box.

| Item | Paid | Condition |
|---|---|---|
| Glass teapot | $48.00 | Cracked |
| Two cups | $22.00 | Fine |

I can refund the teapot or send another. Which would you like?"""


@tool(effect="read")
def find_order(number: int) -> dict:
    """Look up an order."""
    return {"number": number, "total": Decimal("70.00"), "courier_note": "box damaged"}


@tool(effect="atomic", approval=APPROVER)
def refund(number: int, amount: Decimal) -> str:
    """Refund an order."""
    Group.objects.create(name=f"{number} {amount}")
    return "refunded"


@tool
def book_courier(address: str) -> str:
    """Book a collection."""
    raise TimeoutError


def run(client, script, goal="Help", name="a", conversation=False, files=(), **options):
    """Start a scripted agent and let it run until it ends or waits."""
    tools = [find_order, refund, book_courier, ask_user, set_todos, wait_for_signal, write]
    model = ScriptedModel(script, name="test-model", price=options.pop("price", Price(3, 15)))
    Agent(name, tools=tools, model=model, **options)
    task = client.start(name, goal, conversation=conversation, files=files)
    run_until_idle()
    return task


def support_case(client):
    def reply(text, *calls, thought=None):
        thinking = (Thinking(thought),) if thought else ()
        return Reply(text, calls, thinking, Usage(2400, 180))

    todos = [
        {"text": "Find the order", "status": "done"},
        {"text": "Refund the teapot", "status": "in_progress"},
        {"text": "Confirm to the customer"},
    ]
    script = [
        reply("", call("find_order", number=1042), thought="I should check the order first."),
        reply(ANSWER),
        reply("", call("set_todos", todos=todos), call("refund", number=1042, amount="48.00")),
        reply("Done. The $48.00 is on its way back to your card."),
    ]
    task = run(
        client,
        script,
        "My teapot arrived cracked. It was order 1042.",
        "support",
        conversation=True,
        description="Helps customers with their orders. A refund needs approval.",
        budget=Budget(cost=Decimal("0.10"), tool_calls=20),
    )
    client.send(task, "A refund, please.")
    run_until_idle()
    return task


def every_state(client):
    Agent(
        "scout", model=ScriptedModel([call("ask_user", question="Which year?")]), tools=[ask_user]
    )
    goals = [
        {"agent": "scout", "goal": f"Compare suppliers in {land}"} for land in ("Peru", "Laos")
    ]
    notes = call("write", name="notes.md", text="# Notes")
    unpaid = ProviderError("authentication", "The provider refused the key in OPENAI_API_KEY.")
    choice = call("ask_user", question="Which size?", choices=["Small", "Large"], timeout=7300)
    tasks = {
        "completed": run(
            client,
            [notes, "## Summary\n\n- Sales rose `4%`\n\n```sql\nSELECT 1;\n```\n\n> A quotation"],
            "Summarise the attached sales figures",
            "analyst",
            files=[("café sales.csv", "a,b\n1,2\n")],
            price=None,
            recall=lambda ctx, text: "The customer prefers short answers.",
        ),
        "parent": run(
            client,
            [call("delegate", tasks=goals)],
            "Find a tea supplier",
            "buyer",
            subagents=["scout"],
        ),
        "parked": run(client, [call("book_courier", address="1 High St")], "Collect it", "courier"),
        "budget": run(
            client,
            [call("find_order", number=1)],
            "Audit orders",
            "auditor",
            budget={"iterations": 1},
        ),
        "stopped": run(client, [unpaid], "Draft the newsletter", "writer"),
        "question": run(client, [choice], "Order more boxes", "packer"),
        "signal": run(client, [call("wait_for_signal", kind="paid")], "Ship when paid", "shipper"),
        "approval": support_case(client),
    }
    client.send(tasks["signal"], "Use express post.")
    run_until_idle()
    return tasks
