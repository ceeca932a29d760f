"""How `noeta run` talks to the person at the terminal, on stderr."""

import re
import sys

from django.core.management.base import OutputWrapper

from dispatch.client import Client, Conflict, Invalid
from dispatch.models import Ask, Task
from ledger import events
from ledger.envelope import Envelope
from ledger.models import Stream

# Control characters other than tab and newline, and those that reorder text or hide it. The two
# joiners are left alone, since emoji and some scripts need them.
_UNSAFE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff"
    "\U000e0000-\U000e007f]"
)
_BRIEF_CHARS = 200


def harmless(text: str) -> str:
    """Text that cannot move the cursor, set a title or hide what came before it."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


class Terminal:
    def __init__(self, client: Client, root: str, stream: OutputWrapper) -> None:
        self._client = client
        self._root = root
        self._stream = stream
        self._shown: dict[str, int] = {}
        self.is_attended = sys.stdin is not None and sys.stdin.isatty()

    def say(self, text: str, ending: str = "\n") -> None:
        """Further lines are indented, so that a model's text cannot pass for ours."""
        self._stream.write(harmless(text).replace("\n", "\n    "), str, ending)
        self._stream.flush()

    def show_progress(self) -> None:
        """What the task and its children have recorded since the last call."""
        agents = dict(Task.objects.filter(root=self._root).values_list("id", "agent"))
        heads = Stream.objects.filter(pk__in=agents).values_list("id", "head_seq")
        news: list[Envelope] = []
        for task_id, head in heads:
            if head > self._shown.get(task_id, 0):
                news += self._client.events(task_id, self._shown.get(task_id, 0))
                self._shown[task_id] = news[-1].seq
        for event in sorted(news, key=lambda event: event.at):
            for line in _lines(event):
                brief = " ".join(line[: 4 * _BRIEF_CHARS].split())
                if len(brief) > _BRIEF_CHARS:
                    brief = f"{brief[: _BRIEF_CHARS - 1]}…"
                self.say(f"{agents[event.task_id]}: {brief}")

    def decide(self, ask: Ask) -> None:
        """One attempt. An ask that is still open afterwards is put again."""
        choices = ("yes", "no") if ask.kind == "approval" else ask.choices
        self.say(describe(ask))
        self.say(f"[{' / '.join(choices)}] > " if choices else "> ", ending="")
        line = sys.stdin.readline()
        if not line:
            self.is_attended = False
            self.say("")
            return
        reply = _completed(line.strip(), choices)
        try:
            if ask.kind == "question":
                self._client.answer(ask.id, reply)
            elif ask.kind != "approval":
                self._client.resolve(ask.id, reply)
            elif reply == "yes":
                self._client.approve(ask.id)
            elif reply == "no":
                self._client.deny(ask.id)
        except (Conflict, Invalid) as error:
            self.say(str(error))


def describe(ask: Ask) -> str:
    """All of it: nobody should approve arguments that were cut short."""
    arguments = ask.detail.arguments
    call = f"\n{ask.tool or 'answer'} {arguments}" if arguments else ""
    return f"{ask.task.agent} asks ({ask.kind}): {ask.prompt}{call}"


def _completed(reply: str, choices: tuple[str, ...]) -> str:
    """The one choice that starts with the reply, if there is just one."""
    matches = [each for each in choices if reply and each.lower().startswith(reply.lower())]
    return matches[0] if len(matches) == 1 else reply


def _lines(event: Envelope) -> list[str]:
    match payload := event.payload:
        case events.ContextPlanComposed():
            return ["asking the model"]
        case events.LLMRequestFinished(message) if message.calls and message.text:
            return [message.text]
        case events.LLMRequestFailed() if payload.retry_at:
            return [f"will try the model again: {payload.detail}"]
        case events.ToolCallStarted():
            return [f"{event.tool} {payload.arguments}"]
        case events.MessagesAppended(messages):
            results = (message for message in messages if message.role == "tool")
            return [f"{result.failure or 'result'}: {result.text}" for result in results]
        case events.WaitStarted(wait=wait):
            until = f" until {wait.deadline:%Y-%m-%d %H:%M:%S} UTC" if wait.deadline else ""
            what = {"timer": "", "signal": f" for the signal {wait.signal}"}
            return [f"waiting{what.get(wait.on, ' for its subagents')}{until}"]
        case events.TaskRewound():
            return ["rewound, and waiting for a message"]
    return []
