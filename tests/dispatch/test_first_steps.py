from decimal import Decimal

from django.contrib.auth.models import Group

from dispatch.agents import Agent, ToolContext, tool
from dispatch.testing import ScriptedModel, call, run_until_idle


@tool(effect="read")
def whoami(ctx: ToolContext) -> str:
    return ctx.user.username


@tool(effect="atomic", approval="owner")
def pay(amount: Decimal) -> Decimal:
    Group.objects.create(name=str(amount))
    return amount


def test_one_tool_turn_is_four_events(noeta):
    Agent("a", tools=[whoami], model=ScriptedModel([call("whoami"), "Done."]))
    task = noeta.start("a", "Who am I?")
    assert noeta.state(task).status == "pending"
    run_until_idle()

    assert [event.type for event in noeta.events(task)] == [
        *("TaskCreated", "MessagesAppended", "AgentBound", "ContextPlanComposed"),
        *("LLMRequestFinished", "ToolCallStarted", "MessagesAppended", "ContextPlanComposed"),
        *("LLMRequestFinished", "TaskCompleted"),
    ]
    assert [(m.role, m.origin, m.text) for m in noeta.messages(task)] == [
        ("user", "human", "Who am I?"),
        ("assistant", None, ""),
        ("tool", None, "owner"),
        ("assistant", None, "Done."),
    ]
    assert (noeta.state(task).answer, noeta.task(task).status) == ("Done.", "completed")


def test_a_conversation_suspends_after_each_answer(noeta):
    Agent("a", tools=[pay], model=ScriptedModel(["Hello.", call("pay", amount="1.10"), "Paid."]))
    task = noeta.start("a", "Hi", conversation=True)
    run_until_idle()
    assert (noeta.state(task).status, noeta.state(task).answer) == ("suspended", "Hello.")

    noeta.send(task, "Pay")
    run_until_idle()
    (ask,) = noeta.asks(task)
    noeta.approve(ask.id)
    run_until_idle()

    assert (noeta.state(task).status, noeta.state(task).answer) == ("suspended", "Paid.")
    assert Group.objects.get().name == "1.10"
