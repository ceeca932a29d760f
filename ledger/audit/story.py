"""What a task changed in the world and what was decided about it, gathered from its log."""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass, field

from django.db.models import Q

from ledger import events
from ledger.audit import entries
from ledger.envelope import Envelope
from ledger.messages import Message
from ledger.wakes import AskDecided

_CHANGING = ("atomic", "idempotent", "external")
_SPILLED = Q(payload__startswith='{"$ref":')


@dataclass
class Decision:
    """An ask with the event that closed it, if any has, or a guard's refusal."""

    opened: Envelope | None
    closed: Envelope | None


@dataclass
class Action:
    """A tool call that changed something, or may have."""

    call_id: str
    # The last attempt.
    started: Envelope
    attempts: int = 0
    # The last thing that the task had been told.
    prompt: Envelope | None = None
    # The event that holds the call: a model's reply, or a message that the Policy made.
    turn: Envelope | None = None
    decisions: list[Decision] = field(default_factory=list)
    ended: Envelope | None = None
    result: Message | None = None


def actions(task_id: str, after: int, limit: int) -> tuple[list[Action], int | None]:
    """Those started after a seq, and the seq to go on from if there may be more."""
    log = entries.of_task(task_id)
    # Canonical JSON escapes the quotes in arguments, so only the real field can match.
    changing = Q(*[Q(payload__contains=f'"effect":"{e}"') for e in _CHANGING], _connector=Q.OR)
    starts, more = _page(log.filter(changing | _SPILLED, type="ToolCallStarted"), after, limit)
    found = {
        event.payload.call_id: Action(event.payload.call_id, event)
        for event in starts
        if isinstance(event.payload, events.ToolCallStarted) and event.payload.effect in _CHANGING
    }
    if found:
        _add_turns(log, list(found.values()))
        _add_consequences(log, found)
    return list(found.values()), more


def decisions(task_id: str, after: int, limit: int) -> tuple[list[Decision], int | None]:
    """Asks and refusals after a seq, and the seq to go on from if there may be more."""
    log = entries.of_task(task_id)
    found, more = _page(log.filter(type__in=("AskOpened", "ActionDenied")), after, limit)
    # A denied ask is recorded twice: as the decision, and as the refusal that it causes.
    causes = [event.causation_id or 0 for event in found if event.type == "ActionDenied"]
    decided = set(log.filter(seq__in=causes, type="TaskWoken").values_list("seq", flat=True))
    asks = _with_outcomes(log, found)
    listed = [
        asks.get(event.seq) or Decision(None, event)
        for event in found
        if event.type == "AskOpened" or event.causation_id not in decided
    ]
    return listed, more


def _page(found: entries.Events, after: int, limit: int) -> tuple[list[Envelope], int | None]:
    page = entries.read(found.filter(seq__gt=after)[: limit + 1])
    return page[:limit], page[limit - 1].seq if len(page) > limit else None


def _add_turns(log: entries.Events, found: Sequence[Action]) -> None:
    inputs = log.filter(type="MessagesAppended", origin="system", seq__lt=found[-1].started.seq)
    # A fork's copies are all `system`, whoever first spoke.
    told = list(inputs.exclude(actor__startswith="fork:").values_list("seq", flat=True))
    places = []
    for action in found:
        turn = action.started.causation_id or 0
        earlier = bisect(told, turn)
        places.append((told[earlier - 1] if earlier else 0, turn))
    wanted = {seq for place in places for seq in place}
    by_seq = {event.seq: event for event in entries.read(log.filter(seq__in=wanted))}
    for action, (prompt, turn) in zip(found, places, strict=True):
        action.prompt, action.turn = by_seq.get(prompt), by_seq.get(turn)


def _add_consequences(log: entries.Events, found: dict[str, Action]) -> None:
    turns = {action.started.causation_id for action in found.values()}
    caused = entries.read(log.filter(causation_id__in=turns))
    starts = []
    for event in caused:
        payload = event.payload
        if isinstance(payload, events.ToolCallStarted) and payload.call_id in found:
            found[payload.call_id].started = event
            found[payload.call_id].attempts += 1
            starts.append(event.seq)
    for decision in _with_outcomes(log, caused).values():
        match decision.opened:
            case Envelope(payload=events.AskOpened(ask)) if ask.call_id in found:
                found[ask.call_id].decisions.append(decision)
    for event in entries.read(log.filter(causation_id__in=starts)):
        match event.payload:
            case events.MessagesAppended([Message(call_id=str(call)) as result]) if call in found:
                found[call].ended, found[call].result = event, result


def _with_outcomes(log: entries.Events, among: Sequence[Envelope]) -> dict[int, Decision]:
    """The asks among these events, by seq."""
    opened = {e.payload.ask.id: e for e in among if isinstance(e.payload, events.AskOpened)}
    if not opened:
        return {}
    asks = {event.seq: Decision(event, None) for event in opened.values()}
    named = Q(*[Q(payload__contains=ask_id) for ask_id in opened], _connector=Q.OR)
    closing = log.filter(type__in=("TaskWoken", "AskWithdrawn"), seq__gt=min(asks))
    for event in entries.read(closing.filter(named | _SPILLED)):
        match event.payload:
            case events.TaskWoken(AskDecided(ask_id)) | events.AskWithdrawn(ask_id):
                if ask_id in opened:
                    asks[opened[ask_id].seq].closed = event
    return asks
