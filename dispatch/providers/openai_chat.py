"""OpenAI's Chat Completions API, as OpenAI and the servers that copy it speak it."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from dispatch.providers.adapter import OPENAI, Adapter
from dispatch.providers.base import ProviderError, Reply
from dispatch.providers.draft import Draft, Write, openai_usage
from dispatch.providers.errors import stream_ended
from dispatch.providers.output_schema import strict_schema
from dispatch.providers.rendering import (
    PDF,
    PREAMBLES,
    Json,
    Media,
    ReadContent,
    call_arguments,
    call_name,
    input_parts,
    instructions,
    is_blank,
    join_text,
    media_in,
    neutralise,
    parameters,
)
from ledger.messages import Cut, Message
from ledger.request import Request

_CUTS: dict[str, Cut] = {"length": "length", "model_length": "length", "content_filter": "refusal"}


class OpenAIChat(Adapter):
    prefix = "openai-chat"
    vendor = OPENAI
    path = "/chat/completions"

    def render_messages(self, messages: Sequence[Message], content: ReadContent) -> list[Json]:
        items: list[Json] = []
        for role, run in groupby(messages, key=lambda message: message.role):
            # Only a user message may hold media, and nothing may come between two results.
            media: list[Media] = []
            for message in run:
                if role == "assistant":
                    items += _reply(message)
                    continue
                parts = input_parts(message, content)
                text = join_text(parts)
                if role == "tool":
                    items.append({"role": role, "tool_call_id": message.call_id, "content": text})
                    media += media_in(parts)
                elif message.origin in PREAMBLES:
                    items.append(
                        {"role": "system", "content": f"{PREAMBLES[message.origin]}\n{text}"}
                    )
                    items += _media_message(media_in(parts))
                else:
                    shown = [_part(part) for part in parts] if media_in(parts) else text
                    items.append({"role": role, "content": shown})
            items += _media_message(media)
        return items

    def render_body(self, request: Request, items: list[Json]) -> Json:
        openai = self.is_vendors_model
        # Other servers enforce a schema with a grammar that also rules out tool calls, and the
        # model never sees that schema.
        schema = strict_schema(request.output_schema) if openai or not request.tools else None
        system = instructions(request, quote_schema=schema is None or not openai)
        answer = {"name": "answer", "strict": True, "schema": schema}
        tools = [
            {
                "name": t.name,
                "description": neutralise(t.description),
                "parameters": parameters(t, with_items=True),
            }
            for t in request.tools
        ]
        return {
            "model": self.model,
            # OpenAI's reasoning models refuse the older name; many other servers know no other.
            "max_completion_tokens" if openai else "max_tokens": self.max_output_tokens,
            "stream": True,
            "stream_options": {"include_usage": True},
            "tools": [{"type": "function", "function": tool} for tool in tools] or None,
            "messages": [{"role": "system", "content": system}, *items] if system else items,
            "response_format": schema and {"type": "json_schema", "json_schema": answer},
        }

    def parse(self, events: Iterable[Json], write: Write) -> Reply:
        draft = Draft(write)
        calls = _Calls()
        details: list[Json] = []
        usage = finish = None
        refused = wants_reasoning_back = False
        for event in events:
            usage = openai_usage(event.get("usage"), "prompt_tokens", "completion_tokens") or usage
            for choice in (event.get("choices") or ())[:1]:
                delta = choice.get("delta") or {}
                draft.think(delta.get("reasoning_content") or delta.get("reasoning"))
                _take_content(draft, delta.get("content"))
                draft.say(delta.get("refusal"))
                for fragment in delta.get("tool_calls") or ():
                    calls.take(fragment)
                for piece in delta.get("reasoning_details") or ():
                    _take_detail(details, piece)
                refused |= bool(delta.get("refusal"))
                wants_reasoning_back |= bool(delta.get("reasoning_content"))
                finish = choice.get("finish_reason") or finish
        if finish is None:
            raise stream_ended()
        if finish in ("error", "insufficient_system_resource"):
            raise ProviderError("unavailable", f"The server gave up on the reply ({finish}).")
        cut = "refusal" if refused else _CUTS.get(finish)
        replay: Json = {"reasoning_content": draft.thought} if wants_reasoning_back else {}
        if any(call.extra for call in calls.all):
            replay["extra_content"] = [call.extra for call in calls.all]
        if details:
            replay["reasoning_details"] = details
            replay["call_ids"] = [call.id for call in calls.all]
        draft.end_thought(None if cut else replay)
        for call in calls.all:
            draft.call(call.id, call.name, "".join(call.arguments))
        return draft.finish(usage, cut)


def _part(part: str | Media) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if part.media_type == PDF:
        return {"type": "file", "file": {"filename": part.name, "file_data": part.url}}
    return {"type": "image_url", "image_url": {"url": part.url}}


def _media_message(media: list[Media]) -> list[Json]:
    parts: list[str | Media] = [f"{PREAMBLES['system']}\nThe files named above:", *media]
    return [{"role": "user", "content": [_part(part) for part in parts]}] if media else []


def _reply(message: Message) -> list[Json]:
    text = None if is_blank(message.text) else message.text
    calls: list[Json] = [
        {
            "id": call.id,
            "type": "function",
            "function": {"name": call_name(call), "arguments": call_arguments(call)},
        }
        for call in message.calls or ()
    ]
    item: Json = {"role": "assistant", "content": text}
    if calls:
        item["tool_calls"] = calls
    for thinking in message.thinking or ():
        replay = json.loads(thinking.block or "{}")
        # Gemini signs its thinking on the calls.
        for call, extra in zip(calls, replay.pop("extra_content", ()), strict=False):
            if extra:
                call["extra_content"] = extra
        # OpenRouter ties a signature to its call by an id, which the Engine has replaced.
        for call, theirs in zip(calls, replay.pop("call_ids", ()), strict=False):
            for detail in replay["reasoning_details"]:
                if theirs and detail.get("id") == theirs:
                    detail["id"] = call["id"]
        item |= replay
    return [item] if text or calls else []


def _take_detail(details: list[Json], piece: Json) -> None:
    """OpenRouter streams a block of reasoning in pieces, and its signature covers the whole."""
    key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(piece.get("type", ""))
    last = details[-1] if details else {}
    same = all(last.get(name) == piece.get(name) for name in ("type", "index"))
    if key and same and not last.get("signature"):
        text = (last.get(key) or "") + (piece.get(key) or "")
        last |= {name: value for name, value in piece.items() if value} | {key: text}
    else:
        details.append(piece)


def _take_content(draft: Draft, content: Any) -> None:
    if not isinstance(content, list):
        draft.say(content)
        return
    # Mistral's reasoning models stream a list of typed parts.
    for part in content:
        draft.say(part.get("text"))
        for thought in part.get("thinking") or ():
            draft.think(thought.get("text"))


@dataclass
class _Call:
    id: str | None
    name: str | None = None
    extra: Json | None = None
    arguments: list[str] = field(default_factory=list)


class _Calls:
    """Joins the fragments of calls. Some servers omit the index, or give every call the same."""

    def __init__(self) -> None:
        self.all: list[_Call] = []
        self._open: dict[int | None, _Call] = {}

    def take(self, fragment: Json) -> None:
        index, call_id = fragment.get("index"), fragment.get("id")
        function = fragment.get("function") or {}
        name, arguments = function.get("name"), function.get("arguments") or ""
        call = self._open.get(index)
        if call is None or (
            name and call.name and (call_id != call.id if call_id else index is None)
        ):
            call = self._open[index] = _Call(call_id)
            self.all.append(call)
        call.name = call.name or name
        call.extra = call.extra or fragment.get("extra_content")
        call.arguments.append(arguments if isinstance(arguments, str) else json.dumps(arguments))
