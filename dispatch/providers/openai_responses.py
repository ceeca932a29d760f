"""OpenAI's Responses API, used statelessly: the log is the only copy of the conversation."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import Raw

from dispatch.providers.adapter import OPENAI, Adapter
from dispatch.providers.base import Reply
from dispatch.providers.draft import Draft, Write, openai_usage
from dispatch.providers.errors import stream_ended, vendor_error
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
from ledger.messages import Cut, Message, ToolCall
from ledger.request import Request

# These refuse a request that asks for encrypted reasoning.
_NEVER_REASONS = re.compile(r"(?:ft:)?(?:gpt-[34]|chatgpt-|gpt-5[.\d]*-chat)")


class OpenAIResponses(Adapter):
    prefix = "openai"
    vendor = OPENAI
    path = "/responses"

    def render_messages(self, messages: Sequence[Message], content: ReadContent) -> list[Json]:
        items: list[Any] = []
        for message in messages:
            if message.role == "assistant":
                items += (_reply_item(part, message) for part in reply_parts(message))
                continue
            parts = input_parts(message, content)
            role = "user"
            if message.origin in PREAMBLES:
                role, parts = (
                    "system",
                    [f"{PREAMBLES[message.origin]}\n{join_text(parts)}", *media_in(parts)],
                )
            shown = [_part(part) for part in parts] if media_in(parts) else join_text(parts)
            if message.role == "tool":
                items.append(
                    {"type": "function_call_output", "call_id": message.call_id, "output": shown}
                )
            else:
                items.append({"role": role, "content": shown})
        return items

    def render_body(self, request: Request, items: list[Json]) -> Json:
        schema = strict_schema(request.output_schema)
        answer = {"type": "json_schema", "name": "answer", "strict": True, "schema": schema}
        tools = [
            {
                "type": "function",
                "name": tool.name,
                "description": neutralise(tool.description),
                "parameters": parameters(tool, with_items=True),
                # Strict is the default here, and it makes every optional parameter required.
                "strict": False,
            }
            for tool in request.tools
        ]
        return {
            "model": self.model,
            "max_output_tokens": self.max_output_tokens,
            "stream": True,
            "store": False,
            "include": None
            if _NEVER_REASONS.match(self.model)
            else ["reasoning.encrypted_content"],
            "tools": tools or None,
            "instructions": instructions(request, quote_schema=schema is None) or None,
            "input": items,
            "text": schema and {"format": answer},
        }

    def parse(self, events: Iterable[Json], write: Write) -> Reply:
        draft = Draft(write)
        cut: Cut | None = None
        for event in events:
            match event.get("type"):
                case "response.output_text.delta":
                    draft.say(event["delta"])
                case "response.refusal.delta":
                    draft.say(event["delta"])
                    cut = "refusal"
                case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                    draft.think(event["delta"])
                case "response.reasoning_summary_part.added" if draft.thought:
                    draft.think("\n\n")
                case "response.output_item.done":
                    _end_item(draft, event["item"])
                case "response.failed":
                    raise vendor_error(event["response"].get("error"))
                case "response.completed" | "response.incomplete":
                    response = event["response"]
                    if response.get("status") == "incomplete":
                        reason = (response.get("incomplete_details") or {}).get("reason")
                        cut = "refusal" if reason == "content_filter" else "length"
                    usage = openai_usage(response.get("usage"), "input_tokens", "output_tokens")
                    return draft.finish(usage, cut)
        raise stream_ended()


def _part(part: str | Media) -> Json:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    if part.media_type == PDF:
        return {"type": "input_file", "filename": part.name, "file_data": part.url}
    return {"type": "input_image", "image_url": part.url, "detail": "auto"}


def _reply_item(part: str | ToolCall | Raw, message: Message) -> Json | Raw:
    if isinstance(part, Raw):
        return part
    if isinstance(part, ToolCall):
        name, arguments = call_name(part), call_arguments(part)
        return {"type": "function_call", "call_id": part.id, "name": name, "arguments": arguments}
    item = {"role": "assistant", "content": part}
    if message.thinking:
        # A reasoning model that is shown its commentary as a final answer learns to stop early.
        item["phase"] = "commentary" if message.calls else "final_answer"
    return item


def _end_item(draft: Draft, item: Json) -> None:
    if item["type"] == "function_call":
        draft.call(item.get("call_id"), item.get("name"), item.get("arguments"))
    elif item["type"] == "reasoning":
        whole = item.get("encrypted_content") and item.get("status") != "incomplete"
        draft.end_thought(item if whole else None)
