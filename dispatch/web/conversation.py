"""A stretch of the log as the items of a conversation. Its cost does not grow with the task."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from dispatch.client import Client
from ledger import events, wakes
from ledger.envelope import Envelope
from ledger.messages import Message
from ledger.state import State

PAGE_EVENTS = 120

_PHASES = {
    "ready": ("Queued", "quiet"),
    "asking": ("Awaiting a decision", "attention"),
    "started": ("Running", "busy"),
    "doubt": ("In doubt", "attention"),
    "waiting": ("Waiting", "busy"),
}
_RESULTS = {
    None: ("Done", "good"),
    "error": ("Error", "bad"),
    "denied": ("Denied", "bad"),
    "skipped": ("Skipped", "quiet"),
    "unknown": ("May have happened", "attention"),
}
_DEEDS = {
    "approved": "Approved",
    "denied": "Denied",
    "answered": "Answered",
    "expired": "Nobody decided in time",
    "done": "Confirmed as done",
    "retry": "Retried",
    "failed": "Marked as failed",
    "extend": "Budget extended",
    "stop": "Stopped at its budget",
    "resume": "Resumed",
    "cancel": "Cancelled",
}


@dataclass
class Call:
    id: str
    name: str
    arguments: str
    result_seq: int | None = None
    status: tuple[str, str] = _PHASES["ready"]
    edited: str | None = None
    effect: str | None = None
    started_at: int | None = None
    micros: int | None = None
    result: Message | None = None


@dataclass
class Item:
    # "user", "assistant", "aside" (system, memory and other text in the user's role) or "marker".
    kind: str
    event: Envelope
    message: Message | None = None
    place: int = 0
    author: str | None = None
    calls: list[Call] = field(default_factory=list)

    @property
    def thoughts(self) -> list[str]:
        thinking = getattr(self.event.payload, "thinking", None)
        return [block.text for block in thinking.blocks if block.text] if thinking else []

    @property
    def deed(self) -> str:
        """What the sender of a marked wake did."""
        assert isinstance(self.event.payload, events.TaskWoken)
        wake = self.event.payload.wake_event
        if isinstance(wake, wakes.AskDecided):
            return "Edited and approved" if wake.arguments else _DEEDS[wake.outcome]
        return _DEEDS[wakes.kind_of(wake)]


class Stretch(NamedTuple):
    items: list[Item]
    # The items stand for the events from this seq on, and replace any that a page has of them.
    first: int


def newest(client: Client, task_id: str, state: State, before: int | None = None) -> Stretch:
    """About a page of what came before `before`, starting where no tool call is open."""
    end = min(before or state.seq + 1, state.seq + 1)
    found: list[Envelope] = []
    while end > 1 and not (len(found) >= PAGE_EVENTS and any(map(_opens_turn, found))):
        start = max(end - PAGE_EVENTS, 1)
        live, end = _live(client.events(task_id, start - 1, end - start), start)
        found[:0] = live
    if end > 1:
        found = found[next(place for place, event in enumerate(found) if _opens_turn(event)) :]
        end = found[0].seq
    return Stretch(_items(found, state), end)


def since(client: Client, task_id: str, state: State, after: int) -> Stretch | None:
    """What follows `after`, or None if that is more than a page should add at once."""
    if not 0 <= state.seq - after <= 4 * PAGE_EVENTS:
        return None
    live, first = _live(client.events(task_id, after, state.seq - after), after + 1)
    return Stretch(_items(live, state), first)


def settled(state: State) -> int:
    """The last seq up to which no item can change, short of a rewind."""
    return min((call.seq - 1 for call in state.runtime.calls.values()), default=state.seq)


def _live(log: Sequence[Envelope], first: int) -> tuple[list[Envelope], int]:
    """The events that no rewind has dropped, and the seq from which they tell the whole story."""
    live: list[Envelope] = []
    for event in log:
        if isinstance(event.payload, events.TaskRewound):
            first = min(first, event.payload.to_seq)
            while live and live[-1].seq >= event.payload.to_seq:
                live.pop()
        live.append(event)
    return live, first


def messages_of(event: Envelope) -> Sequence[Message]:
    match event.payload:
        case events.LLMRequestFinished(message=message):
            return [message]
        case events.MessagesAppended(messages=messages):
            return messages
    return []


def _opens_turn(event: Envelope) -> bool:
    return any(message.role == "assistant" for message in messages_of(event))


def _items(log: Sequence[Envelope], state: State) -> list[Item]:
    calls: dict[str, Call] = {}
    items = list(_walk(log, state, calls))
    for call_id, still_open in state.runtime.calls.items():
        if call := calls.get(call_id):
            call.status = _PHASES[still_open.phase]
    return items


def _walk(log: Sequence[Envelope], state: State, calls: dict[str, Call]) -> Iterator[Item]:
    asked: dict[str, Call] = {}
    names = {f"user:{state.header.owner}": state.header.owner_name}
    for event in log:
        match payload := event.payload:
            case events.ToolCallStarted(call_id) if call_id in calls:
                calls[call_id].effect, calls[call_id].started_at = payload.effect, event.at
            case events.AskOpened(ask) if ask.call_id in calls:
                asked[ask.id] = calls[ask.call_id]
            case events.TaskWoken(wakes.AskDecided() as decision) if decision.ask_id in asked:
                call = asked[decision.ask_id]
                call.edited = decision.arguments or call.edited
            case events.TaskWoken(wakes.MessageSent()):
                names[event.actor] = payload.sender
        if _is_marked(payload):
            yield Item("marker", event)
        for place, message in enumerate(messages_of(event)):
            if message.role == "assistant":
                made = [Call(c.id, c.name, c.arguments) for c in message.calls or ()]
                calls.update((call.id, call) for call in made)
                yield Item("assistant", event, message, place, calls=made)
            elif message.role == "user":
                kind = "user" if message.origin == "human" else "aside"
                yield Item(kind, event, message, place, names.get(event.actor.split("fork:")[-1]))
            elif closed := calls.get(message.call_id or ""):
                closed.result, closed.result_seq = message, event.seq
                closed.status = _RESULTS[message.failure]
                closed.micros = closed.started_at and event.at - closed.started_at


def _is_marked(payload: events.Payload) -> bool:
    if isinstance(payload, events.TaskWoken):
        return isinstance(payload.wake_event, wakes.AskDecided | wakes.Resume | wakes.Cancel)
    return isinstance(
        payload,
        events.ContextCompacted
        | events.LLMRequestFailed
        | events.StepAttemptAbandoned
        | events.TaskStopped
        | events.TaskRewound
        | events.TaskForked
        | events.Unknown,
    )
