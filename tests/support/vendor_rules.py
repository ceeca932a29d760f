"""The vendors' documented rules for a request, as assertions. Shares no code with the adapters."""

import base64
import hashlib
import json
import re

NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
CALL_ID = re.compile(r"[a-zA-Z0-9_-]{1,40}")
IMAGE_TYPES = ("image/gif", "image/jpeg", "image/png", "image/webp")
_SCHEMA_KEYWORDS = {"type", "description", "enum", "format", "anyOf", "items"}
_OBJECT_KEYWORDS = {"properties", "required", "additionalProperties"}


def check(api, body):
    """Raise AssertionError unless the vendor would accept the body."""
    assert body["model"] and body["stream"] is True
    assert None not in body.values(), "a field is null"
    assert body.get("tools") != [], "an empty list of tools"
    {"anthropic": _anthropic, "chat": _chat, "responses": _responses}[api](body)


def unmarked(value):
    """`value` as JSON text with its keys in order and without cache markers."""
    return json.dumps(value).replace(', "cache_control": {"type": "ephemeral"}', "")


def extends(earlier, later):
    """Whether `later` is `earlier` with messages added and nothing else changed."""
    key = "input" if "input" in earlier else "messages"
    return unmarked(later | {key: later[key][: len(earlier[key])]}) == unmarked(earlier)


class Prefix:
    """Signs thinking. Anthropic binds a block to the prompt, tools and messages before it."""

    def __init__(self, body, messages=None):
        self._digest = hashlib.sha256(body["model"].encode())
        if messages is not None:
            for part in [body.get("system"), body.get("tools"), *messages]:
                self.add(part)

    def add(self, part):
        self._digest.update(unmarked(part).encode())

    def sign(self, text):
        return hashlib.sha256(self._digest.digest() + json.dumps(text).encode()).hexdigest()


class _Calls:
    """Each call has one result, and the results come directly after the calls."""

    def __init__(self):
        self.seen, self.open = set(), set()

    def start(self, call_id, name, arguments):
        assert CALL_ID.fullmatch(call_id), f"illegal call id {call_id!r}"
        assert call_id not in self.seen, f"call id {call_id} is repeated"
        assert NAME.fullmatch(name), f"illegal tool name {name!r}"
        assert isinstance(arguments, dict), "arguments are not an object"
        self.seen.add(call_id)
        self.open.add(call_id)

    def answer(self, call_id):
        assert call_id in self.open, f"the result for {call_id} has no open call"
        self.open.remove(call_id)

    def settled(self):
        assert not self.open, f"calls without a result: {self.open}"


def _tools(tools, schema_key):
    names = [tool["name"] for tool in tools]
    assert len(set(names)) == len(names), "tool names are repeated"
    for tool in tools:
        assert NAME.fullmatch(tool["name"]), f"illegal tool name {tool['name']!r}"
        schema = tool[schema_key]
        assert schema["type"] == "object" and isinstance(schema["properties"], dict)
        assert not {"anyOf", "oneOf", "allOf", "not", "enum"} & set(schema)


def _strict_schema(schema, root=True):
    assert not root or schema["type"] == "object", "the root of a schema is not an object"
    assert set(schema) <= _SCHEMA_KEYWORDS | _OBJECT_KEYWORDS, f"unsupported keyword in {schema}"
    assert ("type" in schema) != ("anyOf" in schema)
    children = list(schema.get("anyOf", ()))
    if schema.get("type") == "object":
        assert schema["additionalProperties"] is False
        assert schema["required"] == list(schema["properties"])
        children += schema["properties"].values()
    if schema.get("type") == "array":
        children.append(schema["items"])
    for child in children:
        _strict_schema(child, root=False)


def _text(text):
    assert isinstance(text, str) and text.strip(), "blank text"


def _data_url(url, media_types):
    head, data = url.split(",", 1)
    assert head in [f"data:{media_type};base64" for media_type in media_types]
    assert base64.b64decode(data, validate=True)


def _anthropic(body):
    assert body["max_tokens"] >= 1
    assert not {"temperature", "top_p", "top_k"} & set(body)
    _tools(body.get("tools", ()), "input_schema")
    for block in body.get("system", ()):
        _text(block["text"])
    if answer := body.get("output_config", {}).get("format"):
        assert answer["type"] == "json_schema"
        _strict_schema(answer["schema"])
    messages = body["messages"]
    assert messages[0]["role"] == messages[-1]["role"] == "user", "must start and end with the user"
    blocks = [block for message in messages for block in message["content"]]
    marked = [*body.get("tools", ()), *body.get("system", ()), *blocks]
    assert sum("cache_control" in block for block in marked) <= 4, "too many cache breakpoints"
    signs = any(block["type"] == "thinking" for block in blocks)
    calls, prefix = _Calls(), Prefix(body, [])
    for message in messages:
        assert set(message) == {"role", "content"} and message["content"], "an empty message"
        if message["role"] == "assistant":
            calls.settled()
            _anthropic_reply(message["content"], calls, prefix)
        else:
            assert message["role"] == "user"
            _anthropic_user(message["content"], calls)
        if signs:
            prefix.add(message)


def _anthropic_reply(blocks, calls, prefix):
    assert "thinking" not in blocks[-1]["type"], "a reply ends with thinking"
    for block in blocks:
        if block["type"] == "tool_use":
            calls.start(block["id"], block["name"], block["input"])
        elif block["type"] == "thinking":
            assert set(block) == {"type", "thinking", "signature"}
            assert block["signature"] == prefix.sign(block["thinking"]), (
                "thinking was changed, or is bound to a different conversation"
            )
        elif block["type"] == "redacted_thinking":
            assert set(block) == {"type", "data"}
        else:
            assert block["type"] == "text"
            _text(block["text"])


def _anthropic_user(blocks, calls):
    for block in blocks:
        if block["type"] != "tool_result":
            calls.settled()
            _anthropic_input(block)
            continue
        calls.answer(block["tool_use_id"])
        assert block.get("content") or not block.get("is_error"), "an empty error result"
        content = block.get("content", [])
        for inner in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            _anthropic_input(inner)
    calls.settled()


def _anthropic_input(block):
    if block["type"] == "text":
        _text(block["text"])
        return
    source = block["source"]
    allowed = {"image": IMAGE_TYPES, "document": ["application/pdf"]}[block["type"]]
    _data_url(f"data:{source['media_type']};{source['type']},{source['data']}", allowed)


def _chat(body):
    assert ("max_tokens" in body) != ("max_completion_tokens" in body)
    assert all(tool["type"] == "function" for tool in body.get("tools", ()))
    _tools([tool["function"] for tool in body.get("tools", ())], "parameters")
    if answer := body.get("response_format"):
        assert answer["type"] == "json_schema" and NAME.fullmatch(answer["json_schema"]["name"])
        _strict_schema(answer["json_schema"]["schema"])
    assert body["messages"][-1]["role"] != "assistant", "ends with the assistant"
    calls = _Calls()
    for message in body["messages"]:
        role, content = message["role"], message["content"]
        if role == "tool":
            assert isinstance(content, str)
            calls.answer(message["tool_call_id"])
            continue
        calls.settled()
        if role == "assistant":
            assert message.get("tool_calls") != [], "an empty list of calls"
            if content is not None or "tool_calls" not in message:
                _text(content)
            for call in message.get("tool_calls", ()):
                function = call["function"]
                calls.start(call["id"], function["name"], json.loads(function["arguments"]))
        elif role == "user" and isinstance(content, list):
            for part in content:
                _chat_part(part)
        else:
            assert role in ("system", "user")
            _text(content)
    calls.settled()


def _chat_part(part):
    if part["type"] == "image_url":
        _data_url(part["image_url"]["url"], IMAGE_TYPES)
    elif part["type"] == "file":
        _text(part["file"]["filename"])
        _data_url(part["file"]["file_data"], ["application/pdf"])
    else:
        assert part["type"] == "text"
        _text(part["text"])


def _responses(body):
    assert body["store"] is False and body["max_output_tokens"] >= 16
    assert all(t["type"] == "function" and t["strict"] is False for t in body.get("tools", ()))
    _tools(body.get("tools", ()), "parameters")
    if answer := body.get("text", {}).get("format"):
        assert answer["type"] == "json_schema" and NAME.fullmatch(answer["name"])
        _strict_schema(answer["schema"])
    calls, prefix = _Calls(), Prefix(body)
    kinds = [item.get("role") or item["type"] for item in body["input"]]
    assert kinds[-1] != "assistant", "ends with the assistant"
    for item, kind, following in zip(body["input"], kinds, [*kinds[1:], None], strict=True):
        if kind == "reasoning":
            text = "".join(part["text"] for part in item["summary"])
            assert item["id"] and item["encrypted_content"] == prefix.sign(text), "bad reasoning"
            assert following in ("reasoning", "assistant", "function_call"), "reasoning ends a turn"
            continue
        assert "id" not in item, "an id refers to something that store=false never kept"
        if kind == "function_call":
            calls.start(item["call_id"], item["name"], json.loads(item["arguments"]))
        elif kind == "function_call_output":
            calls.answer(item["call_id"])
            if not isinstance(item["output"], str):
                _responses_content(item["output"])
        elif kind == "assistant":
            _text(item["content"])
        else:
            assert kind in ("system", "user")
            calls.settled()
            _responses_content(item["content"])
    calls.settled()


def _responses_content(content):
    for part in [{"type": "input_text", "text": content}] if isinstance(content, str) else content:
        if part["type"] == "input_image":
            _data_url(part["image_url"], IMAGE_TYPES)
        elif part["type"] == "input_file":
            _text(part["filename"])
            _data_url(part["file_data"], ["application/pdf"])
        else:
            assert part["type"] == "input_text"
            _text(part["text"])
