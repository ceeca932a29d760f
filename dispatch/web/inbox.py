"""The asks that a user may decide, and the deciding of one."""

from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.urls import reverse

from dispatch.client import Client, Invalid, NoetaError, NotFound
from dispatch.web import asks, shell
from dispatch.web.forms import CursorForm, cleaned, typed
from ledger.canonical import parse_json


@shell.view("GET")
def inbox(request: HttpRequest, client: Client) -> HttpResponse:
    given = cleaned(CursorForm(request.GET))
    waiting = client.asks(decidable=True)
    if given["cursor"]:
        waiting = waiting.filter(id__gt=given["cursor"])
    found = list(waiting[: asks.PAGE_ASKS + 1])
    context = {
        "cards": asks.cards(client, found[: asks.PAGE_ASKS]),
        "newer": found[-2].id if len(found) > asks.PAGE_ASKS else None,
        "cursor": given["cursor"],
        "decided": given["decided"] and client.ask(given["decided"]),
    }
    return shell.page(request, client, "inbox", context)


@shell.view("POST")
def decide(request: HttpRequest, client: Client, ask_id: UUID) -> HttpResponse:
    try:
        _decide(request, client, ask_id)
    except NotFound:
        raise
    except NoetaError as error:
        context = {"cards": asks.cards(client, [client.ask(ask_id)]), "refused": True}
        return shell.page(request, client, "inbox", context, error)
    if back := request.POST.get("task"):
        return shell.done(request, reverse("noeta:task", args=[client.task(back).id]))
    return shell.done(request, f"{reverse('noeta:inbox')}?decided={ask_id}")


def _decide(request: HttpRequest, client: Client, ask_id: UUID) -> None:
    ask = client.ask(ask_id)
    match request.POST.get("verb", ""):
        case "approve":
            client.approve(ask_id)
        case "edit":
            client.approve(ask_id, _arguments(typed(request, "arguments")))
        case "deny":
            client.deny(ask_id, typed(request, "reason"))
        case "answer":
            client.answer(ask_id, typed(request, "text"))
        case verb if verb.startswith("choice-"):
            # By position, since a browser would rewrite the line breaks in a choice.
            choices = {f"choice-{place}": text for place, text in enumerate(ask.choices)}
            client.answer(ask_id, choices.get(verb, ""))
        case outcome:
            client.resolve(ask_id, outcome)


def _arguments(text: str) -> dict[str, object]:
    try:
        arguments = parse_json(text)
    except ValueError as error:
        raise Invalid("arguments", f"The arguments are not valid JSON: {error}.") from None
    if not isinstance(arguments, dict):
        raise Invalid("arguments", "The arguments must be a JSON object.")
    return arguments
