"""The Client's verbs for asks."""

from collections.abc import Mapping
from typing import Any

from django.db.models import Q, QuerySet

from dispatch import clock
from dispatch.agents import registry
from dispatch.client import checking
from dispatch.client.access import AUDIT, Access, with_descendants
from dispatch.client.steering import announce_ready
from dispatch.encoding import to_json
from dispatch.errors import Conflict, Forbidden, Invalid
from dispatch.models import Ask
from dispatch.queue import asks
from ledger import db
from ledger.wakes import AskDecided

_VERBS = {
    "approval": "approve or deny",
    "question": "answer",
    "budget": "resolve",
    "parked": "resolve",
}


class Deciding(Access):
    def asks(self, task_id: object = None, decidable: bool = False) -> QuerySet[Ask]:
        """Open asks, oldest first: those that this user may decide and those on tasks they see.

        With `task_id`, those of that task and its children.
        """
        found = Ask.objects.filter(outcome="").select_related("task").order_by("id")
        if task_id is not None:
            task = self.task(task_id)
            tree = Q(task__in=with_descendants(task)) if task.parent_id else Q(task__root=task.id)
            found = found.filter(tree)
        if decidable:
            return found.filter(self._decidable())
        if self._has(AUDIT):
            return found
        return found.filter(self._decidable() | Q(task__owner=self.user))

    def approve(self, ask_id: object, arguments: Mapping[str, Any] | None = None) -> None:
        """`arguments` replaces the call's own. Both versions stay in the log."""
        ask = self._open_ask(ask_id, "approval")
        edited = None if arguments is None else _edited(ask, arguments)
        self._decide(ask, AskDecided(ask.id, "approved", arguments=edited))

    def deny(self, ask_id: object, reason: str = "") -> None:
        ask = self._open_ask(ask_id, "approval")
        reason = checking.text("reason", reason, blank=True)
        self._decide(ask, AskDecided(ask.id, "denied", reason or None))

    def answer(self, ask_id: object, text: str) -> None:
        ask = self._open_ask(ask_id, "question")
        text = _chosen("text", checking.text("text", text), ask)
        self._decide(ask, AskDecided(ask.id, "answered", text))

    def resolve(self, ask_id: object, outcome: str) -> None:
        """For a parked call, "done", "retry" or "failed". For a budget, "extend" or "stop"."""
        ask = self._open_ask(ask_id, "parked", "budget")
        self._decide(ask, AskDecided(ask.id, _chosen("outcome", outcome, ask)))

    def _open_ask(self, ask_id: object, *kinds: str) -> Ask:
        ask = self.ask(ask_id)
        if not self.can_decide(ask):
            raise Forbidden(
                "Only the task's owner may decide this."
                if ask.authority == "owner"
                else f"This needs {ask.authority}, and an approval cannot be for your own task."
            )
        if ask.outcome or ask.task.ended or (ask.deadline and ask.deadline <= clock.now()):
            raise _closed()
        if ask.kind not in kinds:
            raise Conflict(f"This ask's kind is {ask.kind}: {_VERBS[ask.kind]} it.", "wrong_kind")
        return ask

    def _decide(self, ask: Ask, decision: AskDecided) -> None:
        with db.atomic():
            if not asks.decide(ask.task_id, decision, self.sender):
                raise _closed()
        announce_ready(ask.task_id)


def _closed() -> Conflict:
    return Conflict("This ask has already been decided, withdrawn or timed out.", "ask_closed")


def _chosen(field: str, value: str, ask: Ask) -> Any:
    if ask.choices and value not in ask.choices:
        raise Invalid(field, f"Choose one of: {', '.join(ask.choices)}.")
    return value


def _edited(ask: Ask, arguments: Mapping[str, Any]) -> str | None:
    """The worker validates them again, but an approver should hear of a slip at once."""
    plain = checking.json_value("arguments", arguments)
    if plain == ask.arguments:
        return None
    if not (ask.tool and isinstance(plain, dict)):
        raise Invalid("arguments", "Only a tool call can be edited, and only with a JSON object.")
    text, agent = to_json(plain), registry.get(ask.task.agent)
    for tool in agent.fixed_tools if agent else ():
        if tool.name == ask.tool:
            try:
                tool.signature.parse(text)
            except ValueError as error:
                raise Invalid("arguments", f"The arguments are not valid: {error}") from None
    return text
