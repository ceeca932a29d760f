"""The Engine: one leased task, and the ways to record what happens to it."""

import logging
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, TypeVar

from django.core.exceptions import ImproperlyConfigured
from msgspec.structs import replace

from dispatch import clock, toolkit
from dispatch.agents import Agent, registry
from dispatch.context import TaskFiles, ToolContext
from dispatch.engine.window import Window
from dispatch.policy import View
from dispatch.queue import wakes
from dispatch.queue.hold import Hold
from dispatch.queue.pools import was_disconnected
from dispatch.queue.wakes import Delivery, Sender
from dispatch.tools import Tool, ToolsUnavailable
from ledger import content, events
from ledger.canonical import clean_text
from ledger.envelope import Origin
from ledger.fields import new_id
from ledger.journal import Journal
from ledger.messages import Attachment, Failure, Message, MessageOrigin, ToolCall
from ledger.request import Composer
from ledger.state import OpenCall
from ledger.values import Ask, AskKind, Stop
from ledger.wakes import HALTING, MessageSent, WakeEvent

OPERATOR = "noeta_dispatch.operate_task"
_MAX_CUT_OFFS = 10

T = TypeVar("T")

logger = logging.getLogger("noeta.engine")


class Halt(Exception):
    """Stops the task until it is resumed. The detail enters the log."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(detail)
        self.stop = Stop(code, clean_text(detail))


class AwaitChildren(Exception):
    """Suspends the task until a child reports what it has spent. The step is then taken again."""


class Engine:
    def __init__(self, hold: Hold, owner: Any, composer: Composer | None = None) -> None:
        self.hold = hold
        self.owner = owner
        self.composer = composer
        # How often each call has lost its database connection under this lease.
        self._cut_offs: dict[str, int] = {}
        self.state = hold.journal.state
        self.view = View(self.state)

    def reload(self) -> None:
        """Forget what has not committed."""
        self.hold.reload()
        self.state = self.hold.journal.state
        self.view = View(self.state)

    @cached_property
    def agent(self) -> Agent:
        """The task's agent, with the checks that must pass before it acts."""
        header = self.state.header
        if header.agent not in registry:
            raise Halt("agent_missing", f"This worker has no agent named {header.agent}.")
        if header.owner and not (self.owner and self.owner.is_active):
            raise Halt("owner_unavailable", "The task's owner is inactive or has been deleted.")
        return registry[header.agent]

    @cached_property
    def window(self) -> Window:
        return Window.of(registry.get(self.state.header.agent))

    @cached_property
    def _own_tools(self) -> dict[str, Tool]:
        tools = {tool.name: tool for tool in self.agent.fixed_tools}
        for source in self.agent.tools:
            if not isinstance(source, Tool):
                self.hold.commit()
                try:
                    tools = tools | {t.name: t for t in source.tools() if t.name not in tools}
                except ToolsUnavailable as error:
                    raise Halt("tools_unavailable", str(error)) from error
        return tools

    @cached_property
    def reader(self) -> Tool:
        """The tool that pages through files. It gives way if the agent has its own `read`."""
        agent = registry.get(self.state.header.agent)
        tools = agent.fixed_tools if agent else ()
        taken = any(tool.name == "read" and tool is not toolkit.read for tool in tools)
        return toolkit.read_under_another_name if taken else toolkit.read

    @property
    def tools(self) -> dict[str, Tool]:
        """A task that has files can read them, or an excerpt would be a dead end."""
        if self.state.context.files:
            return self._own_tools | {self.reader.name: self.reader}
        return self._own_tools

    def context(self, call_id: str) -> ToolContext:
        return ToolContext(
            self.hold.lease.task_id, self.state.header, self.owner, call_id, self._files
        )

    def _files(self) -> TaskFiles:
        # On the tool's own connection, which may be in a transaction that the log's wait for.
        load = partial(content.get, self.hold.lease.task_id)
        return TaskFiles(dict(self.state.context.files), load, self.result_bytes)

    @property
    def result_bytes(self) -> int:
        """The size of one result, such that all of this turn's results fit together."""
        for message in reversed(self.state.runtime.messages):
            if message.calls:
                return self.window.result_bytes(len(message.calls))
        return self.window.result_bytes(1)

    def record(
        self,
        payload: events.Payload,
        actor: str = "engine",
        origin: Origin = "engine",
        cause: int | None = None,
        tool: str | None = None,
    ) -> int:
        return self.hold.journal.record(payload, clock.micros(), actor, origin, cause, tool)

    @staticmethod
    def append_user_message(
        journal: Journal,
        text: str,
        origin: MessageOrigin | None,
        files: tuple[Attachment, ...] | None = None,
        actor: str | None = None,
        cause: int | None = None,
    ) -> None:
        """The only place that sets a message's origin."""
        appended = events.MessagesAppended((Message("user", text, origin, files or None),))
        role: Origin = "system" if actor else "engine"
        journal.record(appended, clock.micros(), actor or "engine", role, cause)

    def tell_model(self, text: str) -> None:
        self.append_user_message(self.hold.journal, text, "system")

    def with_call_ids(self, calls: Sequence[ToolCall]) -> tuple[ToolCall, ...] | None:
        return mint_call_ids(calls, self.state.seq + 1)

    def close_call(self, call: OpenCall, text: str, failure: Failure | None = None) -> None:
        """Record a call's one result."""
        if call.edited:
            text = f"[The approver changed the arguments to {call.arguments}]\n{text}"
        message = Message("tool", text, call_id=call.id, failure=failure)
        if len(text) > Window.SMALL_RESULT:
            message = self.window.fit(
                message, self.result_bytes, self.reader.name, self.hold.journal
            )
        ran = call.phase == "started" and failure != "skipped"
        self.record(
            events.MessagesAppended((message,)),
            "tool" if ran else "engine",
            "tool" if ran else "engine",
            call.started_seq or call.seq,
            tool_label(call),
        )

    def open_ask(
        self, kind: AskKind, authority: str, prompt: str, call: OpenCall | None = None, **more: Any
    ) -> None:
        ask = Ask(new_id(), kind, clean_text(prompt), authority, **more)
        if call is None:
            self.record(events.AskOpened(ask))
            return
        arguments = None if kind == "question" else call.arguments.strip() or "{}"
        ask = replace(ask, call_id=call.id, tool=call.name, arguments=arguments)
        self.record(events.AskOpened(ask), cause=call.seq, tool=call.name)

    def note_woken(self, wake: WakeEvent, wake_id: int | None, sender: Sender) -> int:
        """Once this event commits, the wake has happened, and will never be recorded again."""
        if isinstance(wake, MessageSent):
            wake = MessageSent()
        ask = self.state.runtime.asks.get(getattr(wake, "ask_id", ""))
        woken = events.TaskWoken(wake, wake_id, sender.name or None)
        return self.record(woken, sender.actor, "system", tool=ask.tool if ask else None)

    def next_delivery(self) -> Delivery | None:
        deliveries = self.hold.deliveries()
        return wakes.first_match(deliveries, self.state.waits()) if deliveries else None

    def is_halting(self) -> bool:
        """Whether an interrupt, cancel or rewind is waiting to be recorded."""
        return any(isinstance(delivery.event, HALTING) for delivery in self.hold.deliveries())

    def is_cut_off(self, call_id: str, error: BaseException | None) -> bool:
        """Whether a lost connection is to blame. Code that keeps losing it is to blame itself."""
        if not (error and was_disconnected(error)):
            return False
        self._cut_offs[call_id] = self._cut_offs.get(call_id, 0) + 1
        return self._cut_offs[call_id] <= _MAX_CUT_OFFS

    def consult(self, call_id: str, ask: Callable[..., T], *args: Any) -> T:
        """Call code that only reads, such as a guard, and again if its connection is lost."""
        while True:
            try:
                return ask(*args)
            except Exception as error:
                if not self.is_cut_off(call_id, error):
                    raise
                self.hold.give_back()

    def log_failure(self, what: str, error: BaseException) -> str:
        """Send the traceback to logging, and return the class: the text may hold secrets."""
        place = {"task_id": self.hold.lease.task_id, "seq": self.state.seq}
        logger.error("%s failed", what, exc_info=error, extra=place)
        return type(error).__name__

    def halt_for(self, code: str, what: str, error: Exception) -> Halt:
        if isinstance(error, ImproperlyConfigured):
            return Halt("misconfigured", str(error))
        return Halt(code, f"{what} raised {self.log_failure(what, error)}. See the worker's log.")


def mint_call_ids(calls: Sequence[ToolCall], seq: int) -> tuple[ToolCall, ...] | None:
    """Ids from the log position, since vendors repeat and omit theirs.

    Nine letters and digits is the one form that every vendor accepts.
    """
    minted = [
        ToolCall(f"c{seq:06x}{index:02x}", clean_text(call.name), clean_text(call.arguments))
        for index, call in enumerate(calls)
    ]
    return tuple(minted) or None


def tool_label(call: OpenCall) -> str:
    """A model can invent any name, and this goes in a text column."""
    return call.name[:64].replace("\0", "\ufffd")
