"""Anthropic's Messages API."""

import json
from collections.abc import Iterable, Sequence
from itertools import groupby

from msgspec import Raw

from dispatch.providers.adapter import ANTHROPIC, Adapter
from dispatch.providers.base import ProviderError, Reply
from dispatch.providers.draft import Draft, Write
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
    join_text,
    media_in,
    neutralise,
    parameters,
    reply_parts,
)
from ledger.messages import Cut, Message, ToolCall, Usage
from ledger.request import Request

_CUTS: dict[str, Cut] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "length",
    "refusal": "refusal",
}


class Anthropic(Adapter):
    prefix = "anthropic"
    vendor = ANTHROPIC
    path = "/v1/messages"

    def render_messages(self, messages: Sequence[Message], content: ReadContent) -> list[Json]:
        items: list[Json] = []
        for role, run in groupby(messages, key=lambda message: message.role):
            if role == "tool":
                items.append({"role": "user", "content": [_result(m, content) for m in run]})
            elif role == "user":
                items += ({"role": role, "content": _user_blocks(m, content)} for m in run)
            else:
                replies = ([_reply_block(part) for part in reply_parts(m)] for m in run)
                items += ({"role": role, "content": blocks} for blocks in replies if blocks)
        return items

    def render_body(self, request: Request, items: list[Json]) -> Json:
        schema = strict_schema(request.output_schema)
        system = instructions(request, quote_schema=schema is None)
        tools: list[Json] = [
            {
                "name": tool.name,
                "description": neutralise(tool.description),
                "input_schema": parameters(tool),
            }
            for tool in request.tools
        ]
        return {
            "model": self.model,
            "max_tokens": self.max_output_tokens,
            "stream": True,
            "tools": _cached(tools) if tools else None,
            "system": _cached([_block(system)]) if system else None,
            # Nothing ever extends a request for a summary, so caching it would only cost more.
            "messages": items if request.summarising else _with_breakpoints(items),
            "output_config": schema and {"format": {"type": "json_schema", "schema": schema}},
        }

    def parse(self, events: Iterable[Json], write: Write) -> Reply:
        draft = Draft(write)
        counts: dict[str, int] = {}
        block: Json = {}
        arguments: list[str] = []
        stop = None
        for event in events:
            match event:
                case {"type": "content_block_delta", "delta": delta}:
                    draft.say(delta.get("text"))
                    draft.think(delta.get("thinking"))
                    arguments.append(delta.get("partial_json", ""))
                    if "signature" in delta:
                        block["signature"] = delta["signature"]
                case {"type": "content_block_start", "content_block": block}:
                    arguments = []
                    draft.say(block.get("text"))
                    draft.think(block.get("thinking"))
                case {"type": "content_block_stop"}:
                    _end_block(draft, block, "".join(arguments))
                    block = {}
                case {"type": "message_start", "message": message}:
                    counts |= _counts(message)
                case {"type": "message_delta", "delta": delta}:
                    counts |= _counts(event)
                    stop = delta.get("stop_reason") or stop
                case {"type": "message_stop"}:
                    if stop == "schema_enforcement_failed":
                        raise ProviderError("unavailable", "The reply did not fit its schema.")
                    # The token limit can leave the last block without its own stop event.
                    _end_block(draft, block, "".join(arguments))
                    return draft.finish(_usage(counts), _CUTS.get(stop or ""))
        raise stream_ended()


def _block(part: str | Media) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    source = {"type": "base64", "media_type": part.media_type, "data": part.data}
    return {"type": "document" if part.media_type == PDF else "image", "source": source}


def _user_blocks(message: Message, content: ReadContent) -> list[Json]:
    parts = input_parts(message, content)
    if message.origin in PREAMBLES:
        lead = f"{PREAMBLES['memory']}\n" if message.origin == "memory" else ""
        parts = [
            f"<system-reminder>\n{lead}{join_text(parts)}\n</system-reminder>",
            *media_in(parts),
        ]
    return [_block(part) for part in parts]


def _result(message: Message, content: ReadContent) -> Json:
    # An error result may not be empty.
    parts = input_parts(message, content) or (["(no output)"] if message.failure else [])
    result: Json = {"type": "tool_result", "tool_use_id": message.call_id}
    if parts:
        result["content"] = [_block(p) for p in parts] if media_in(parts) else join_text(parts)
    if message.failure:
        result["is_error"] = True
    return result


def _reply_block(part: str | ToolCall | Raw) -> Json | Raw:
    if isinstance(part, ToolCall):
        arguments = Raw(call_arguments(part))
        return {"type": "tool_use", "id": part.id, "name": call_name(part), "input": arguments}
    return _block(part) if isinstance(part, str) else part


def _cached(blocks: list[Json]) -> list[Json]:
    return [*blocks[:-1], blocks[-1] | {"cache_control": {"type": "ephemeral"}}]


def _with_breakpoints(items: list[Json]) -> list[Json]:
    """Mark where this request ends, and where the previous one did.

    The cache looks back only 20 blocks from a marker, which one turn of many calls can exceed.
    """
    marked = list(items)
    ends = [len(items) - 1]
    for index in range(len(items) - 2, 0, -1):
        if (items[index - 1]["role"], items[index]["role"]) == ("user", "assistant"):
            ends.append(index - 1)
            break
    for index in ends:
        marked[index] = items[index] | {"content": _cached(items[index]["content"])}
    return marked


def _end_block(draft: Draft, block: Json, arguments: str) -> None:
    match block.get("type"):
        case "tool_use":
            # Gateways that do not stream arguments put them in the opening event.
            opening = json.dumps(block["input"], ensure_ascii=False) if block.get("input") else ""
            draft.call(block.get("id"), block.get("name"), arguments or opening)
        case "thinking":
            signed = block | {"thinking": draft.thought}
            draft.end_thought(signed if block.get("signature") else None)
        case "redacted_thinking":
            draft.end_thought(block)


def _counts(holder: Json) -> dict[str, int]:
    usage = holder.get("usage") or {}
    return {name: count for name, count in usage.items() if isinstance(count, int) and count > 0}


def _usage(counts: dict[str, int]) -> Usage | None:
    read, written = counts.get("cache_read_input_tokens"), counts.get("cache_creation_input_tokens")
    total = counts.get("input_tokens", 0) + (read or 0) + (written or 0)
    return Usage(total, counts.get("output_tokens", 0), read, written) if total else None
