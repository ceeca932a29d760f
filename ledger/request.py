"""From a context plan and a state to the exact request that a model is shown.

The worker and the audit both use this module. Recorded digests depend on every byte that it
produces, so a change of wording or order needs a new PLAN_FORMAT beside the old one.
"""

import hashlib

from msgspec.structs import replace

from ledger.canonical import Record, to_canonical_bytes
from ledger.messages import Message
from ledger.state import State
from ledger.values import Summary

PLAN_FORMAT = 1
BYTES_PER_TOKEN = 3
_TOKENS_PER_MESSAGE = 8


class ToolSchema(Record, frozen=True):
    name: str
    description: str
    # JSON Schema as text, since sorting its keys would reorder the parameters.
    parameters: str


class Plan(Record, frozen=True):
    """The parts of a request that seldom change, kept once in the ContentStore."""

    format: int
    model: str
    instructions: str
    tools: tuple[ToolSchema, ...]
    output_schema: str | None = None
    # On a plan for a summary: the most bytes of conversation that its request may quote.
    quote_limit: int | None = None


class Request(Record, frozen=True):
    model: str
    instructions: str
    tools: tuple[ToolSchema, ...]
    messages: tuple[Message, ...]
    # How many replies the task had recorded before this request.
    turn: int
    output_schema: str | None = None
    # True when the model is asked to summarise the conversation, not to continue it.
    summarising: bool | None = None


def estimate_text(text: str) -> int:
    return (len(text) if text.isascii() else len(text.encode())) // BYTES_PER_TOKEN


def estimate_message(message: Message) -> int:
    tokens = _TOKENS_PER_MESSAGE + estimate_text(message.text)
    for call in message.calls or ():
        tokens += _TOKENS_PER_MESSAGE + estimate_text(call.name + call.arguments)
    for file in message.files or ():
        tokens += _TOKENS_PER_MESSAGE + (file.tokens or estimate_text(file.excerpt or ""))
    for thinking in message.thinking or ():
        tokens += estimate_text(thinking.block or "")
    return tokens


def head_of(text: str, size: int) -> str:
    """The longest start of `text` that fits in `size` bytes."""
    return text[:size].encode()[:size].decode(errors="ignore")


class Composer:
    """Follows one state under one plan, doing work only for the messages that are new."""

    def __init__(self, plan: Plan, state: State) -> None:
        if plan.format != PLAN_FORMAT:
            raise ValueError(f"This version cannot compose plan format {plan.format}.")
        body = to_canonical_bytes(plan)
        self.plan = plan
        self.plan_hash = hashlib.sha256(body).hexdigest()
        self.tokens = len(body) // BYTES_PER_TOKEN
        self._state = state
        # Only compaction and rewind replace this list; everything else appends to it.
        self._source = state.runtime.messages
        self._anchors = state.context.anchors
        self._taken = 0
        self._placed: set[str] = set()
        self.shown: list[Message] = []
        self._digest = hashlib.sha256(body)
        if state.context.summary:
            self._show(_summary_message(state.context.summary))

    def follows(self, state: State) -> bool:
        return self._source is state.runtime.messages

    def catch_up(self) -> None:
        """Take in new messages. Call it only while no tool call is open."""
        thinking = self._state.context.thinking
        for message in self._source[self._taken :]:
            seq = message.seq or 0
            # Nothing may come between a call and its result.
            if message.role != "tool":
                self._place_content(before=seq)
            if (turn := thinking.get(str(seq))) and turn.digest == self._digest.hexdigest():
                message = replace(message, thinking=turn.blocks)
            self._show(message)
        self._taken = len(self._source)
        self._place_content(before=self._state.seq + 1)

    def compose(self) -> tuple[Request, str]:
        """The next request and its digest."""
        self.catch_up()
        plan = self.plan
        request = Request(
            plan.model,
            plan.instructions,
            plan.tools,
            tuple(self.shown),
            self._state.governance.replies,
            plan.output_schema,
        )
        return request, self._digest.hexdigest()

    def _show(self, message: Message) -> None:
        self.shown.append(message)
        self._digest.update(to_canonical_bytes(message))
        self.tokens += estimate_message(message)

    def _place_content(self, before: int) -> None:
        if len(self._placed) == len(self._anchors):
            return
        for content in self._state.task.active_content:
            if content.name not in self._placed and self._anchors[content.name] < before:
                self._placed.add(content.name)
                text = f"The skill {content.name} is active:\n\n{content.text}"
                self._show(Message("user", text, origin="system"))


def compose_summary(plan: Plan, state: State, before: int) -> tuple[Request, str]:
    """The request, and its digest, for a summary of the messages recorded before a seq."""
    parts = [_quote(m) for m in state.runtime.messages if (m.seq or 0) < before]
    earlier = (
        f"[earlier summary]\n{state.context.summary.text}\n\n" if state.context.summary else ""
    )
    room = (plan.quote_limit or 0) - len(earlier.encode())
    message = Message("user", earlier + "\n\n".join(_fit(parts, max(room, 0))))
    request = Request(
        plan.model, plan.instructions, (), (message,), state.governance.replies, summarising=True
    )
    digest = hashlib.sha256(to_canonical_bytes(plan) + to_canonical_bytes(message))
    return request, digest.hexdigest()


def rebuild_request(plan: Plan, state: State, summarise_before: int | None) -> tuple[Request, str]:
    """What a ContextPlanComposed event stands for, given the state at that event."""
    if summarise_before is None:
        return Composer(plan, state).compose()
    return compose_summary(plan, state, summarise_before)


def _quote(message: Message) -> str:
    lines = [f"[{message.origin or message.role}]", message.text]
    lines += [f"calls {call.name} {call.arguments}" for call in message.calls or ()]
    lines += [f"attaches {file.name}\n{file.excerpt or ''}" for file in message.files or ()]
    return "\n".join(lines)


def _fit(parts: list[str], room: int) -> list[str]:
    """Shorten the longest parts, and only those, until all fit in `room` bytes."""
    sizes = sorted(len(part.encode()) + 2 for part in parts)
    for index, size in enumerate(sizes):
        share = room // (len(sizes) - index)
        if size > share:
            return [head_of(part, max(share - 2, 0)) for part in parts]
        room -= size
    return parts


def _summary_message(summary: Summary) -> Message:
    lines = ["The conversation so far has been shortened to this record."]
    lines += ["", "Goal:", summary.task.goal]
    if summary.task.phase:
        lines += ["", f"Phase: {summary.task.phase}"]
    if summary.task.todos:
        lines += ["", "To-do list:", *(f"- [{t.status}] {t.text}" for t in summary.task.todos)]
    if summary.task.decisions:
        lines += ["", "Decisions:", *(f"- {decision}" for decision in summary.task.decisions)]
    return Message("user", "\n".join([*lines, "", "Summary:", summary.text]))
