from django.db.models import F
from django_q.tasks import async_task

from dispatch.agents import Agent, ToolContext, tool
from dispatch.testing import ScriptedModel, call
from tests.host.project.models import Ticket


@tool(effect="read")
def whoami(ctx: ToolContext) -> str:
    return ctx.user.email


@tool(effect="atomic", approval="project.change_ticket")
def refund(ctx: ToolContext) -> str:
    Ticket.objects.filter(pk=ctx.subject.pk, customer=ctx.user).update(refunds=F("refunds") + 1)
    async_task(send_receipt, ctx.subject.pk)
    return "refunded"


def send_receipt(ticket):
    Ticket.objects.filter(pk=ticket).update(receipts=F("receipts") + 1)


def say_who(request):
    return request.messages[-1].text if request.turn else call("whoami")


Agent("desk", tools=[refund], model=ScriptedModel([call("refund"), "Your money is on its way."]))
Agent("mirror", tools=[whoami], model=ScriptedModel(say_who))
