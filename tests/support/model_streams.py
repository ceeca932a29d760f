"""A scripted reply as each vendor's server-sent events: its content, then its ending."""

import json
import re
from dataclasses import dataclass

from tests.support.vendor_rules import Prefix


@dataclass
class Call:
    name: str
    # A str is sent as it is, valid JSON or not.
    arguments: dict | str = ""
    id: str = "call_1"

    @property
    def text(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


@dataclass
class Think:
    text: str
    signed: bool = True


@dataclass
class Answer:
    content: str | Call | list = ""
    # "length" or "refusal".
    cut: str | None = None
    # After the content: "stall" until released, "error" event, "end" of the body, or "drop".
    # Or "linger": finish the reply, then stall.
    then: str | None = None
    # Sent again and again during a stall.
    filler: str = ""
    # Seconds between events.
    delay: float = 0
    # A quarter of the request's bytes unless given.
    input_tokens: int | None = None
    cached_tokens: int = 0
    output_tokens: int = 10

    @property
    def parts(self):
        return self.content if isinstance(self.content, list) else [self.content]

    @property
    def has_calls(self):
        return any(isinstance(part, Call) for part in self.parts)

    def tokens_in(self, request):
        return self.input_tokens or len(request.raw) // 4


def _pieces(text):
    return re.findall(r"\S*\s+|\S+", text)


def _event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"


def _chunk(delta=None, finish=None, **fields):
    choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
    return (
        f"data: {json.dumps({'object': 'chat.completion.chunk', 'choices': choices, **fields})}\n\n"
    )


def error_event(api):
    """A passing fault, reported after HTTP 200."""
    if api == "anthropic":
        return _event("error", error={"type": "overloaded_error", "message": "Overloaded"})
    error = {"code": "server_error", "message": "Overloaded"}
    if api == "responses":
        return _event("response.failed", response={"status": "failed", "error": error})
    return _chunk(error=error)


def _anthropic(request, answer, signed):
    cached = answer.cached_tokens
    usage = {"input_tokens": answer.tokens_in(request) - cached, "cache_read_input_tokens": cached}
    events = [_event("message_start", message={"role": "assistant", "usage": usage})]
    for index, part in enumerate(answer.parts):
        if isinstance(part, Call):
            block = {"type": "tool_use", "id": part.id, "name": part.name, "input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": p} for p in _pieces(part.text)]
        elif isinstance(part, Think):
            block = {"type": "thinking", "thinking": "", "signature": ""}
            deltas = [{"type": "thinking_delta", "thinking": p} for p in _pieces(part.text)]
            if part.signed:
                signature = (
                    Prefix(request.body, request.messages).sign(part.text) if signed else "s"
                )
                deltas.append({"type": "signature_delta", "signature": signature})
        else:
            block = {"type": "text", "text": ""}
            deltas = [{"type": "text_delta", "text": piece} for piece in _pieces(part)]
        events.append(_event("content_block_start", index=index, content_block=block))
        events += [_event("content_block_delta", index=index, delta=delta) for delta in deltas]
        events.append(_event("content_block_stop", index=index))
    stop = {"length": "max_tokens", "refusal": "refusal"}.get(answer.cut)
    delta = {"stop_reason": stop or ("tool_use" if answer.has_calls else "end_turn")}
    usage = {"output_tokens": answer.output_tokens}
    return events, [_event("message_delta", delta=delta, usage=usage), _event("message_stop")]


def _chat(request, answer, signed):
    deltas = [{"role": "assistant"}]
    index = 0
    for part in answer.parts:
        if isinstance(part, Call):
            function = {"name": part.name, "arguments": ""}
            fragments = [{"id": part.id, "type": "function", "function": function}]
            fragments += [{"function": {"arguments": piece}} for piece in _pieces(part.text)]
            deltas += [{"tool_calls": [{"index": index, **fragment}]} for fragment in fragments]
            index += 1
        elif isinstance(part, Think):
            deltas += [{"reasoning": piece} for piece in _pieces(part.text)]
        else:
            deltas += [{"content": piece} for piece in _pieces(part)]
    finish = {"length": "length", "refusal": "content_filter"}.get(answer.cut)
    usage = {
        "prompt_tokens": answer.tokens_in(request),
        "prompt_tokens_details": {"cached_tokens": answer.cached_tokens},
        "completion_tokens": answer.output_tokens,
    }
    last = _chunk({}, finish or ("tool_calls" if answer.has_calls else "stop"))
    return [_chunk(delta) for delta in deltas], [last, _chunk(usage=usage), "data: [DONE]\n\n"]


def _responses(request, answer, signed):
    events = [_event("response.created", response={"status": "in_progress"})]
    for index, part in enumerate(answer.parts):
        if isinstance(part, Call):
            kind, text = "function_call_arguments", part.text
            item = {
                "type": "function_call",
                "call_id": part.id,
                "name": part.name,
                "arguments": text,
            }
        elif isinstance(part, Think):
            kind, text = "reasoning_summary_text", part.text
            summary = [{"type": "summary_text", "text": text}]
            item = {"type": "reasoning", "id": f"rs_{len(request.raw)}_{index}", "summary": summary}
            if part.signed:
                item["encrypted_content"] = Prefix(request.body).sign(text) if signed else "s"
        else:
            kind, text = "output_text", part
            content = [{"type": "output_text", "text": text}]
            item = {"type": "message", "role": "assistant", "content": content}
        events += [_event(f"response.{kind}.delta", delta=piece) for piece in _pieces(text)]
        events.append(_event("response.output_item.done", output_index=index, item=item))
    reason = {"length": "max_output_tokens", "refusal": "content_filter"}.get(answer.cut)
    status = "incomplete" if reason else "completed"
    usage = {
        "input_tokens": answer.tokens_in(request),
        "input_tokens_details": {"cached_tokens": answer.cached_tokens},
        "output_tokens": answer.output_tokens,
    }
    response = {
        "status": status,
        "usage": usage,
        "incomplete_details": reason and {"reason": reason},
    }
    return events, [_event(f"response.{status}", response=response)]


STREAMS = {"anthropic": _anthropic, "chat": _chat, "responses": _responses}
