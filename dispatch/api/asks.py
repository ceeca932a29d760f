"""The routes for asks."""

from dispatch import models
from dispatch.api import shapes
from dispatch.api.base import ApiView, operation
from dispatch.api.paging import page
from dispatch.api.shapes import AskSummary, Page

_DECIDING = (403, 404, 409)


class AskView(ApiView):
    def show(self, ask: models.Ask) -> AskSummary:
        return AskSummary.of(ask, self.client.can_decide(ask))


class Asks(AskView):
    @operation("list_asks", fails=[404])
    def get(self, query: shapes.AskFilter) -> Page[AskSummary]:
        """Open asks, oldest first: those that you may decide, and those on tasks that you see."""
        asks = self.client.asks(query.task or None, query.decidable).select_related("task__owner")
        if query.after:
            asks = asks.filter(id__gt=query.after)
        rows = list(asks[: query.limit + 1])
        return page(self.request, rows, query.limit, "id", lambda p: list(map(self.show, p)))


class Ask(AskView):
    @operation("get_ask", fails=[404])
    def get(self, ask_id: str) -> AskSummary:
        """An ask, open or closed."""
        return self.show(self.client.ask(ask_id))


class Approve(AskView):
    @operation("approve_ask", fails=_DECIDING)
    def post(self, ask_id: str, body: shapes.Approve) -> AskSummary:
        """Allow a call, as it is or with other arguments."""
        self.client.approve(ask_id, body.arguments)
        return self.show(self.client.ask(ask_id))


class Deny(AskView):
    @operation("deny_ask", fails=_DECIDING)
    def post(self, ask_id: str, body: shapes.Deny) -> AskSummary:
        """Refuse a call. The model is told the reason."""
        self.client.deny(ask_id, body.reason)
        return self.show(self.client.ask(ask_id))


class Answer(AskView):
    @operation("answer_ask", fails=_DECIDING)
    def post(self, ask_id: str, body: shapes.Answer) -> AskSummary:
        """Answer a question."""
        self.client.answer(ask_id, body.text)
        return self.show(self.client.ask(ask_id))


class Resolve(AskView):
    @operation("resolve_ask", fails=_DECIDING)
    def post(self, ask_id: str, body: shapes.Resolve) -> AskSummary:
        """For a parked call: done, retry or failed. For a budget: extend or stop."""
        self.client.resolve(ask_id, body.outcome)
        return self.show(self.client.ask(ask_id))
