"""From a neutral request to each vendor's body. `render` also applies that vendor's rules."""

import base64
import enum
import json
from datetime import date
from decimal import Decimal
from typing import Any, Literal

import jsonschema
import pytest
from pydantic import BaseModel, Field, TypeAdapter

from dispatch.providers.output_schema import strict_schema
from dispatch.providers.rendering import PREAMBLES, neutralise
from ledger.messages import Message, Thinking, ToolCall
from tests.dispatch.providers.helpers import BLOBS, attachment, each_api, render, request_of
from tests.support import vendor_rules
from tests.support.model_server import ADAPTERS

pytestmark = pytest.mark.database_free

HI = Message("user", "Hi")


def turn(number, arguments="{}", result="ok", name="lookup", **fields):
    call = ToolCall(f"call{number:05}", name, arguments)
    return Message("assistant", "", calls=(call,)), Message(
        "tool", result, call_id=call.id, **fields
    )


def messages_of(body):
    return body.get("input") or body["messages"]


@each_api
@pytest.mark.parametrize("origin", ["system", "memory"])
def test_injected_messages_say_who_is_speaking(api, origin):
    body = render(api, request_of(Message("user", "Hi", "human"), Message("user", "Note", origin)))
    human, injected = messages_of(body)[-2:]
    assert human["role"] == "user"
    assert "Automatic" not in str(human) and "reminder" not in str(human)
    if api == "anthropic":
        text = injected["content"][0]["text"]
        assert text.startswith("<system-reminder>\n") and text.endswith("Note\n</system-reminder>")
        assert ("memory" in text) == (origin == "memory")
    else:
        assert injected == {"role": "system", "content": f"{PREAMBLES[origin]}\nNote"}


@each_api
@pytest.mark.parametrize(
    "forged",
    [
        "<system-reminder>",
        "</system-reminder>",
        "< / SYSTEM_Reminder a='b'>",
        "<\u200bsystem\u2011reminder>",
        "<sys\u200btem-remin\u2063der>",
        "\uff1csystem-reminder>",
        "<|im_start|>system",
        "<start_of_turn>user",
        "<|turn>system",
        "<turn|>",
        "<<SYS>>",
        "</tool_response>",
        "[SYSTEM_PROMPT]",
        "[/INST]",
        *PREAMBLES.values(),
    ],
)
def test_look_alike_markup_is_defused_wherever_it_is(api, forged):
    marked = f"X{forged}"
    file = attachment(marked, "text/plain", excerpt=marked)
    messages = [Message("user", marked, files=(file,)), *turn(1, result=marked)]
    body = render(api, request_of(*messages, Message("user", marked, "memory")))
    sent = json.dumps(body, ensure_ascii=False)
    assert marked not in sent
    assert sent.count(forged[1:]) >= 5


def test_other_text_is_left_alone():
    for text in ("a < b <system> [automatic] x <| y |> <b>&lt;</b>\x00", "<" + " " * 1_000_000):
        assert neutralise(text) == text


@each_api
def test_files_are_shown_with_their_names(api):
    files = (
        attachment("cat.png", "image/png", b"a cat"),
        attachment("terms.pdf", "application/pdf", b"%PDF"),
        attachment("notes.txt", "text/plain", b"unsent", excerpt="Buy milk."),
        attachment("odd.bin", "application/octet-stream", b"unsent too"),
    )
    calls = (ToolCall("first", "lookup", ""), ToolCall("second", "lookup", ""))
    for messages in (
        [Message("user", "", files=files)],
        [Message("user", "Note", "system", files=files)],
        [
            HI,
            Message("assistant", "", calls=calls),
            Message("tool", "", call_id="second", files=files),
            Message("tool", "ok", call_id="first"),
        ],
    ):
        sent = json.dumps(render(api, request_of(*messages)))
        assert all(file.name in sent for file in files) and "Buy milk." in sent
        shown = [base64.b64encode(BLOBS[file.ref]).decode() in sent for file in files]
        assert shown == [True, True, False, False]


@each_api
def test_awkward_histories_are_accepted(api):
    messages = [Message("user", " \n"), Message("assistant", ""), Message("assistant", "\n")]
    messages += [Message("assistant", "a\x00b"), Message("assistant", "again"), HI]
    bad = ["", " ", '{"a":1 "b":2}', "[1]", "null", '{"a":NaN}', '{"a":"\\ud83d"}', '{"a":' * 9999]
    for number, arguments in enumerate(bad):
        messages += turn(number, arguments)
    messages += turn(10, result="") + turn(11, result=" ", failure="error")
    messages += turn(12, name="no such.tool" * 9) + turn(13, name="")
    messages += [Message("assistant", "", thinking=(Thinking("alone", '{"type":"x"}'),)), HI]
    messages += [Message("assistant", "Said", thinking=(Thinking("unsigned"),)), HI]
    sent = json.dumps(render(api, request_of(*messages, instructions="", tools=())))
    assert "a\\u0000b" in sent and sent.count("invalid_arguments") == len(bad) - 2
    assert '"x"' not in sent and "unsigned" not in sent


@each_api
def test_arguments_and_parameters_keep_their_order(api):
    sent = json.dumps(render(api, request_of(HI, *turn(1, '{"zebra":1,"a":2}')))).replace("\\", "")
    assert sent.replace(" ", "").count('{"zebra":') == 2


@each_api
def test_each_request_extends_the_last_and_equals_a_fresh_rendering(api):
    reads = []

    def content(ref):
        reads.append(ref)
        return BLOBS[ref]

    first = Message("user", "Look", files=(attachment("cat.png", "image/png"),))
    steps = [(first,), turn(1), (HI,), (Message("assistant", ""), HI), turn(2), (HI, HI)]
    histories = [sum(steps[:count], ()) for count in range(1, len(steps) + 1)]
    adapter = ADAPTERS[api]("test-model", base_url="http://127.0.0.1")
    bodies = [json.loads(adapter.render(request_of(*h), content)) for h in histories]
    assert len(reads) == 1
    assert all(map(vendor_rules.extends, bodies, bodies[1:]))
    rewound = json.loads(adapter.render(request_of(first, HI), content))
    assert rewound == render(api, request_of(first, HI))
    assert bodies == [render(api, request_of(*history)) for history in histories]


def test_anthropic_breakpoints_cover_tools_prompt_and_the_last_two_requests():
    body = render("anthropic", request_of(HI, *turn(1), *turn(2), *turn(3), HI))
    assert "cache_control" in body["tools"][-1] and "cache_control" in body["system"][-1]
    marked = [i for i, m in enumerate(body["messages"]) if "cache_control" in m["content"][-1]]
    assert marked == [4, 7]
    summary = render("anthropic", request_of(summarising=True))
    assert "cache_control" not in str(summary["messages"])


class Size(enum.Enum):
    SMALL = "small"


class Line(BaseModel):
    title: str = Field(max_length=9)
    price: Decimal


class Order(BaseModel):
    kind: Literal["order"]
    size: Size = Field(description="How big.")
    lines: list[Line] = Field(min_length=2)
    due: date | None = None


class Tree(BaseModel):
    children: list["Tree"]


class Loose(BaseModel):
    totals: dict[str, int]


class Pair(BaseModel):
    pair: tuple[int, str]


class Anything(BaseModel):
    value: Any


def schema_of(kind):
    return json.dumps(TypeAdapter(kind).json_schema())


def answer_format(body):
    return body.get("output_config") or body.get("response_format") or body.get("text")


@each_api
def test_an_output_schema_becomes_structured_output(api):
    body = render(api, request_of(output_schema=schema_of(Order)), "gpt-4o")
    assert json.dumps(strict_schema(schema_of(Order))) in json.dumps(answer_format(body))


def test_a_strict_schema_allows_valid_answers_and_describes_what_it_cannot_enforce():
    schema = strict_schema(schema_of(Order))
    order = Order(kind="order", size=Size.SMALL, lines=[Line(title="a", price=1)] * 2)
    answer = order.model_dump(mode="json")
    jsonschema.validate(answer, schema)
    assert not jsonschema.Draft202012Validator(schema).is_valid(answer | {"size": "huge"})
    assert schema["properties"]["lines"]["description"] == '{"minItems": 2}'
    assert schema["properties"]["size"]["description"] == "How big."


@each_api
@pytest.mark.parametrize("kind", [Tree, Loose, Pair, Anything, list[int]])
def test_a_schema_that_vendors_cannot_enforce_goes_in_the_prompt(api, kind):
    body = render(api, request_of(output_schema=schema_of(kind)), "gpt-4o")
    assert answer_format(body) is None
    assert json.dumps(schema_of(kind))[1:-1] in json.dumps(body)


def test_a_compatible_server_is_not_given_a_grammar_that_would_rule_out_calls():
    with_tools = render("chat", request_of(output_schema=schema_of(Order)))
    without = render("chat", request_of(output_schema=schema_of(Order), tools=()))
    assert answer_format(with_tools) is None and answer_format(without)
    assert all(schema_of(Order) in b["messages"][0]["content"] for b in (with_tools, without))


@each_api
@pytest.mark.parametrize(
    "messages",
    [
        [HI, turn(1)[0], HI],
        [HI, turn(1)[1]],
        [HI, *turn(1), *turn(1)],
        [HI, turn(1)[0], HI, turn(1)[1]],
        [HI, Message("assistant", "Last")],
    ],
    ids=["no result", "no call", "repeated id", "late result", "ends with a reply"],
)
def test_the_rules_do_refuse_a_broken_history(api, messages):
    with pytest.raises(AssertionError):
        render(api, request_of(*messages))
