"""A Policy is a pure function from a View to a Decision. The Engine does the rest."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from dispatch.encoding import to_json
from ledger.messages import Message, ToolCall
from ledger.state import State
from ledger.values import Spend, TaskState, TaskStatePatch, Todo

__all__ = [
    "Ask",
    "Assignment",
    "CallModel",
    "CallTools",
    "Compact",
    "Decision",
    "Fail",
    "Finish",
    "Message",
    "PatchState",
    "Policy",
    "Spawn",
    "TaskStatePatch",
    "Todo",
    "View",
    "Wait",
    "call",
    "tool_calling_policy",
]

GO_ON = "Your reply reached the length limit. Go on from exactly where it stopped."
_MAX_PIECES = 4


class View:
    """A task's state, read-only: everything that it returns is immutable or a copy."""

    __slots__ = ("_state",)

    def __init__(self, state: State) -> None:
        self._state = state

    @property
    def task(self) -> TaskState:
        return self._state.task

    @property
    def messages(self) -> tuple[Message, ...]:
        return tuple(self._state.runtime.messages)

    @property
    def last(self) -> Message | None:
        messages = self._state.runtime.messages
        return messages[-1] if messages else None

    @property
    def results(self) -> tuple[Message, ...]:
        """The tool results that the conversation ends with."""
        newest_first = reversed(self._state.runtime.messages)
        return tuple(takewhile(lambda message: message.role == "tool", newest_first))[::-1]

    @property
    def reply(self) -> tuple[Message, ...]:
        """The reply that the conversation ends with: several pieces if the length limit cut it."""
        messages = self._state.runtime.messages
        if not messages or messages[-1].role != "assistant":
            return ()
        first = len(messages) - 1
        while first >= 2 and messages[first - 1].text == GO_ON and messages[first - 2].cut:
            first -= 2
        return tuple(messages[first::2])

    @property
    def open_calls(self) -> tuple[ToolCall, ...]:
        calls = self._state.runtime.calls.values()
        return tuple([ToolCall(item.id, item.name, item.arguments) for item in calls])

    @property
    def spend(self) -> Spend:
        return self._state.governance.spend

    @property
    def context(self) -> Any:
        return copy.deepcopy(self._state.header.context)


@dataclass(slots=True, kw_only=True)
class Decision:
    """Any decision may carry a patch, which is recorded before it is performed."""

    patch: TaskStatePatch | None = None


@dataclass(slots=True)
class CallModel(Decision):
    # Added to the conversation first, without any origin.
    messages: Sequence[Message] = ()
    # Another model than the agent's, for this call.
    model: Any = None


@dataclass(slots=True)
class CallTools(Decision):
    """With no calls of its own, it runs those that the model has just made."""

    calls: Sequence[ToolCall] = ()
    text: str = ""

    def __post_init__(self) -> None:
        self.text = str(self.text)


@dataclass(slots=True)
class PatchState(Decision):
    pass


@dataclass(slots=True)
class Compact(Decision):
    pass


@dataclass(frozen=True)
class Assignment:
    agent: str
    goal: str


@dataclass(slots=True)
class Spawn(Decision):
    """Run subagents in parallel. Their answers come back as one tool result."""

    assignments: Sequence[Assignment]
    timeout: float | None = None


@dataclass(slots=True)
class Ask(Decision):
    """Ask the task's owner. The answer comes back as a tool result."""

    question: str
    choices: Sequence[str] | None = None
    timeout: float | None = None


@dataclass(slots=True)
class Wait(Decision):
    """Wait for a signal, for a time, or for whichever comes first."""

    signal: str | None = None
    seconds: float | None = None


@dataclass(slots=True)
class Finish(Decision):
    """With no answer, the model's last reply is the answer."""

    answer: Any = None


@dataclass(slots=True)
class Fail(Decision):
    reason: str

    def __post_init__(self) -> None:
        self.reason = str(self.reason)


Policy = Callable[[View], Decision]


def call(name: str, /, **arguments: Any) -> ToolCall:
    """A tool call. The Engine gives it its id."""
    return ToolCall("", name, to_json(arguments))


def tool_calling_policy(view: View) -> Decision:
    """The default: the model and its tools take turns until it replies without a call."""
    last = view.last
    if last is None or last.role != "assistant" or last.cut == "interrupt":
        return CallTools() if view.open_calls else CallModel()
    if last.calls:
        return CallTools()
    if last.cut == "length":
        if len(view.reply) >= _MAX_PIECES:
            return Fail(f"The reply reached the length limit {_MAX_PIECES} times in a row.")
        return CallModel([Message("user", GO_ON)])
    if last.cut == "refusal" and not last.text:
        return Fail("The model refused to reply.")
    return Finish()
