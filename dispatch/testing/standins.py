"""The parts that feed a recording to the real Engine, in place of the world."""

import dataclasses
from decimal import Decimal
from functools import cached_property
from typing import Any, NoReturn

from msgspec.structs import replace

from dispatch import clock
from dispatch.engine.core import Engine, tool_label
from dispatch.providers.base import Provider, ProviderError, Reply
from dispatch.queue.hold import Hold, Resources
from dispatch.queue.leases import Lease
from dispatch.queue.wakes import Delivery, first_match
from dispatch.testing.differences import Comparison
from dispatch.testing.recording import Input, Recording, Trace
from dispatch.testing.time import Clock
from dispatch.tools import Tool
from ledger import events, wakes
from ledger.journal import Journal
from ledger.messages import Failure, Usage
from ledger.request import Request, ToolSchema
from ledger.state import OpenCall


class Over(BaseException):
    """Unwinds the Engine: at the end of the recording, or with a difference to report."""

    def __init__(self, difference: str = "") -> None:
        self.difference = difference


class Replies:
    """Hands out the recorded replies for as long as the requests agree."""

    def __init__(self, recording: Recording) -> None:
        self.left = recording.exchanges()
        self.count = 0
        self.cost = Decimal(0)
        self._recording = recording
        self._comparison = Comparison()

    def answer(self, request: Request) -> Reply:
        self.count += 1
        exchange = next(self.left, None)
        if exchange is None:
            extra = f"Request {self.count} is one more than the recording has."
            raise Over(extra if self._recording.is_at_rest else "")
        if diff := self._comparison.diff(exchange.request, request):
            raise Over(f"Request {self.count} differs from the one at seq {exchange.seq}:\n{diff}")
        outcome = exchange.outcome
        self.cost = outcome.cost or Decimal(0)
        if isinstance(outcome, events.LLMRequestFailed):
            raise ProviderError(outcome.kind, outcome.detail)  # type: ignore[arg-type]
        if isinstance(outcome, events.ContextCompacted):
            return Reply(outcome.summary, usage=outcome.usage)
        said, thinking = outcome.message, outcome.thinking.blocks if outcome.thinking else ()
        return Reply(said.text, said.calls or (), thinking, outcome.usage, said.cut)


class RecordedModel(Provider):
    """It has the window of the model that it stands in for, so that compaction comes on time."""

    def __init__(self, replies: Replies, real: Provider) -> None:
        self.name, self._replies, self._real = real.name, replies, real

    @property
    def context_window(self) -> int:
        return self._real.context_window

    @property
    def max_output_tokens(self) -> int:
        return self._real.max_output_tokens

    def complete(self, request: Request, exchange: Any) -> Reply:
        return self._replies.answer(request)

    def cost(self, usage: Usage) -> Decimal:
        return self._replies.cost


class ReplayHold(Hold):
    """Delivers each recorded input at the point where it came. Children are not run."""

    def __init__(self, lease: Lease, resources: Resources, recording: Recording) -> None:
        super().__init__(lease, resources)
        self.recording = recording
        self.is_idle = False
        self._trace = Trace()
        for event in recording.opening:
            self._trace.follow(event)

    @property
    def trace(self) -> Trace:
        for event in self.journal.events:
            self._trace.follow(event)
        return self._trace

    def commit(self) -> None:
        _ = self.trace
        super().commit()

    def release(self) -> None:
        self.commit()
        self.released = True

    def deliveries(self) -> list[Delivery]:
        inputs, state = self.recording.inputs, self.journal.state
        while inputs:
            lead = self.trace.progress - inputs[0].progress
            if not (self.is_idle or lead > 0 or (lead == 0 and not inputs[0].ended_a_wait)):
                break
            if wake := self._translated(inputs[0], is_late=lead > 0):
                delivery = Delivery(-len(inputs), wake, inputs[0].sender, held=False, sent_at=0)
                return [delivery] if first_match([delivery], state.waits()) else []
            inputs.popleft()
        return []

    def consume(self, delivery: Delivery) -> None:
        self.recording.inputs.popleft()
        self.is_idle = False

    def _translated(self, given: Input, is_late: bool) -> wakes.WakeEvent | None:
        """The wake in today's ids, or None if today's run has no use for it."""
        recorded, today, runtime = self.recording.trace, self.trace, self.journal.state.runtime
        match wake := given.wake:
            case wakes.AskDecided():
                was = self.recording.asks[wake.ask_id]
                call_id = was.call_id and counterpart(was.call_id, recorded.calls, today.calls)
                for ask in runtime.asks.values():
                    if (ask.kind, ask.call_id) == (was.kind, call_id):
                        return replace(wake, ask_id=ask.id)
                return None
            case wakes.ChildEnded():
                child = counterpart(wake.task_id, recorded.children, today.children)
                return child and replace(wake, task_id=child)
            case wakes.Rewind():
                seq = counterpart(wake.to_seq, recorded.message_seqs, today.message_seqs)
                return seq and wakes.Rewind(seq)
            case wakes.TimerFired():
                if not is_late and (deadline := self.journal.state.next_deadline()):
                    Clock().advance(deadline - clock.now())
                    self.is_idle = False
                return None
            case wakes.Resume() if is_late:
                return None
        return wake

    def send(self, task_id: str, event: wakes.WakeEvent) -> None:
        pass

    def spawn(self, child: Journal) -> None:
        pass

    def expire(self, ask_id: str) -> bool:
        return False


class ReplayEngine(Engine):
    """Every tool but the built-in ones does nothing, and its call gets the recorded result."""

    hold: ReplayHold

    @cached_property
    def _own_tools(self) -> dict[str, Tool]:
        tools = {tool.name: tool for tool in self.agent.fixed_tools}
        return tools | {name: _listed(schema) for name, schema in self._from_sources.items()}

    @cached_property
    def _from_sources(self) -> dict[str, ToolSchema]:
        """Asking an MCP server for its tools would reach out, so the recorded ones serve."""
        if all(isinstance(tool, Tool) for tool in self.agent.tools):
            return {}
        own = {tool.name for tool in (*self.agent.fixed_tools, self.reader)}
        return {name: tool for name, tool in self.hold.recording.tools.items() if name not in own}

    @property
    def tools(self) -> dict[str, Tool]:
        return {name: self._disarmed(tool) for name, tool in super().tools.items()}

    def _disarmed(self, tool: Tool) -> Tool:
        if tool.effect == "engine":
            return tool
        effect = "read" if tool.effect == "read" else "external"
        return dataclasses.replace(tool, function=_nothing, effect=effect, timeout=None)  # type: ignore[arg-type]

    def record(self, payload: events.Payload, *args: Any, **kwargs: Any) -> int:
        if isinstance(payload, events.ToolCallStarted) and kwargs["tool"] in self._from_sources:
            # Nobody is asked to approve these, so an approver's edit comes from the recording.
            _, arguments = self.hold.recording.starts.get(self._then(payload.call_id), ("", ""))
            payload = replace(payload, arguments=arguments or payload.arguments)
        return super().record(payload, *args, **kwargs)

    def _then(self, call_id: str) -> Any:
        return counterpart(call_id, self.hold.trace.calls, self.hold.recording.trace.calls)

    def close_call(self, call: OpenCall, text: str, failure: Failure | None = None) -> None:
        if call.phase != "started" or call.effect == "engine":
            super().close_call(call, text, failure)
            return
        recording, then = self.hold.recording, self._then(call.id)
        result, ran = recording.results.get(then), recording.starts.get(then)
        if ran != (call.name, call.arguments) and not (result and call.name in self._from_sources):
            _ran_unrecorded(call, is_known=bool(result or ran or recording.is_at_rest))
        if result is None:
            raise Over
        said = events.MessagesAppended((replace(result, call_id=call.id),))
        self.record(said, "tool", "tool", call.started_seq, tool_label(call))


def counterpart(item: Any, among: list[Any], others: list[Any]) -> Any:
    """What stands in `others` where `item` stands in `among`."""
    index = among.index(item)
    return others[index] if index < len(others) else None


def _ran_unrecorded(call: OpenCall, is_known: bool) -> NoReturn:
    difference = f"Today's agent runs {call.name} with {call.arguments}. The recorded one did not."
    raise Over(difference if is_known else "")


def _nothing(*args: Any, **kwargs: Any) -> str:
    return ""


@dataclasses.dataclass(frozen=True)
class _Listed:
    description: str
    parameters: str
    takes_context = False

    def parse(self, arguments: str) -> dict[str, Any]:
        return {}


def _listed(schema: ToolSchema) -> Tool:
    return Tool(schema.name, _nothing, _Listed(schema.description, schema.parameters))
