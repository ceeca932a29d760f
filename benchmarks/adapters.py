"""What one turn of a long task costs in each adapter, beside the SDK's own typed `create()`.

    python -m benchmarks.adapters

The loopback server runs in another process, and the figures are this process's CPU time.
"""

import json
import multiprocessing
import statistics
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, TypeVar

import anthropic
import openai

from ledger.messages import ContentRef, Message, ToolCall
from ledger.request import Request, ToolSchema
from tests.support.model_server import ADAPTERS, Call, ModelServer

T = TypeVar("T")

TURNS = (100, 1000)
SAMPLES = 21
RESULT = "A line of a tool's result, as <b>text</b> with [some] punctuation. " * 15
TOOL = ToolSchema("step", "Take a step.", '{"type":"object","properties":{"n":{}}}')


class Inline:
    def write(self, text: str, thinking: bool = False) -> None:
        pass

    def content(self, ref: ContentRef) -> bytes:
        raise LookupError(ref)

    def detached(self, call: Callable[[], T]) -> T:
        return call()


def serve(pipe: Connection) -> None:
    reply = ["I will take the next step now. " * 4, Call("step", {"n": 1})]
    with ModelServer(lambda request: reply, strict=False, record=False) as server:
        pipe.send(server.origin)
        pipe.recv()


def milliseconds(call: Callable[..., T], *arguments: Any) -> tuple[T, float]:
    started = time.process_time()
    result = call(*arguments)
    return result, (time.process_time() - started) * 1000


def typed_create(api: str, url: str) -> Callable[[dict[str, Any]], object]:
    if api == "anthropic":
        create: Any = anthropic.Anthropic(api_key="none", base_url=url).messages.create
    else:
        client = openai.OpenAI(api_key="none", base_url=url)
        create = client.responses.create if api == "responses" else client.chat.completions.create
    return lambda body: list(create(**body))


def long_task(api: str, url: str) -> None:
    model = ADAPTERS[api]("model", base_url=url)
    create = typed_create(api, url)
    messages = [Message("user", "Take a thousand steps.")]
    costs = []
    for turn in range(1, max(TURNS) + 1):
        request = Request(model.name, "Keep going.", (TOOL,), tuple(messages), turn)
        reply, cost = milliseconds(model.complete, request, Inline())
        costs.append(cost)
        call = ToolCall(f"{turn:09}", reply.calls[0].name, reply.calls[0].arguments)
        messages.append(Message("assistant", reply.text, calls=(call,)))
        messages.append(Message("tool", f"{turn} {RESULT}", call_id=call.id))
        if turn in TURNS:
            body = model.render(request, Inline().content)
            ours = statistics.median(costs[-SAMPLES:])
            typed = statistics.median(milliseconds(create, json.loads(body))[1] for _ in range(5))
            print(f"{api:<10} {turn:>5} {len(body) // 1000:>8} {ours:>11.2f} {typed:>12.2f}")


def main() -> None:
    ours, theirs = multiprocessing.Pipe()
    server = multiprocessing.Process(target=serve, args=(theirs,), daemon=True)
    server.start()
    origin = ours.recv()
    print("api         turn  body kB  adapter ms  create() ms")
    for api in ADAPTERS:
        long_task(api, origin if api == "anthropic" else f"{origin}/v1")
    ours.send("stop")
    server.join()


if __name__ == "__main__":
    main()
