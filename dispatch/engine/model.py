"""One turn of the model: compose, commit the plan, call, record the reply."""

import functools
from itertools import takewhile
from typing import Any

from dispatch.engine import budget, compaction
from dispatch.engine.core import Engine
from dispatch.engine.exchange import Attempt, provider_for
from dispatch.engine.window import Window
from dispatch.providers.base import Provider
from ledger import events
from ledger.canonical import clean_text
from ledger.messages import Message, Thinking
from ledger.request import PLAN_FORMAT, Composer, Plan, estimate_message
from ledger.values import TurnThinking


def call(engine: Engine, model: Any = None) -> None:
    budget.check_steps(engine)
    provider = provider_for(engine, model)
    if not budget.allows(engine, budget.MODEL_CAPS):
        return
    _lead_in(engine)
    composer = _composer(engine, provider)
    window = Window.of_provider(provider)
    tokens = _expected_tokens(engine, composer)
    crowded = engine.state.runtime.overflowed or tokens > window.compact_at
    if crowded and compaction.compact(engine, provider):
        return
    request, digest = composer.compose()
    attempt = Attempt(engine, provider, composer.plan, digest)
    if reply := attempt.make(request, tokens):
        message = Message(
            "assistant", reply.text, calls=engine.with_call_ids(reply.calls), cut=reply.cut
        )
        blocks = tuple([_cleaned(block) for block in reply.thinking])
        thinking = TurnThinking(digest, blocks) if blocks else None
        finished = events.LLMRequestFinished(
            message, provider.name, attempt.usage, attempt.cost, thinking
        )
        engine.record(finished, "llm", "llm", attempt.seq)
        if reply.cut == "interrupt" and reply.text:
            engine.tell_model("Your last reply was interrupted.")


def _lead_in(engine: Engine) -> None:
    """Add what must follow the last message before the model can answer it."""
    last = engine.view.last
    if last is None or last.role == "tool":
        return
    if last.role == "assistant":
        # Vendors refuse a request that ends on the model's own turn.
        engine.tell_model("Continue.")
    elif engine.agent.recall:
        newest_first = reversed(engine.state.runtime.messages)
        unanswered = list(takewhile(_is_unrecalled, newest_first))
        # All or none, since a memory marks every message before it as recalled.
        found = [memory for message in unanswered[::-1] for memory in _recall(engine, message.text)]
        _remember(engine, found)


def _is_unrecalled(message: Message) -> bool:
    return message.role == "user" and message.origin not in ("system", "memory")


def _recall(engine: Engine, text: str) -> list[str]:
    def recall() -> list[str]:
        assert engine.agent.recall
        found = engine.agent.recall(engine.context("recall"), text) or ()
        return [clean_text(str(item)) for item in ([found] if isinstance(found, str) else found)]

    engine.hold.commit()
    try:
        return engine.consult(f"recall {engine.state.seq}", recall)
    except Exception as error:
        raise engine.halt_for("recall_error", "The agent's recall", error) from error


def _remember(engine: Engine, memories: list[str]) -> None:
    if not memories:
        return
    shown = {m.text for m in engine.state.runtime.messages if m.origin == "memory"}
    for memory in dict.fromkeys(memories):
        if memory not in shown:
            engine.append_user_message(engine.hold.journal, memory, "memory")


def _composer(engine: Engine, provider: Provider) -> Composer:
    agent, composer = engine.agent, engine.composer
    plan = Plan(
        PLAN_FORMAT,
        provider.name,
        _cleaned_once(agent.instructions),
        tuple([tool.schema for tool in engine.tools.values()]),
        agent.output_shape.schema if agent.output_shape else None,
    )
    if composer is None or composer.plan != plan or not composer.follows(engine.state):
        composer = engine.composer = Composer(plan, engine.state)
    composer.catch_up()
    return composer


def _expected_tokens(engine: Engine, composer: Composer) -> int:
    """The provider's last count, and an estimate of only what has been added since."""
    runtime = engine.state.runtime
    since, tokens = runtime.last_input_seq, runtime.last_input_tokens
    if since is None or tokens is None:
        return composer.tokens
    for message in reversed(composer.shown):
        tokens += estimate_message(message)
        if message.seq == since:
            break
    return tokens


def _cleaned(block: Thinking) -> Thinking:
    text, raw = clean_text(block.text), block.block and clean_text(block.block)
    return Thinking(text, raw, block.after_text, block.after_calls)


@functools.lru_cache(maxsize=256)
def _cleaned_once(instructions: str) -> str:
    return clean_text(str(instructions))
