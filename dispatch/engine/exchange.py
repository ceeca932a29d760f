"""One attempt at a model call: its plan, its streamed draft, its interruption and its failure."""

import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from decimal import Decimal
from typing import Any, TypeVar

from dispatch import clock
from dispatch.engine import budget
from dispatch.engine.core import Engine, Halt
from dispatch.providers import registry
from dispatch.providers.base import Aborted, Provider, ProviderError, Reply
from ledger import events
from ledger.bus import Delta
from ledger.canonical import clean_text, to_canonical_bytes
from ledger.errors import LedgerError
from ledger.journal import JSON
from ledger.messages import ContentRef, Message, Thinking, Usage
from ledger.request import Plan, Request, estimate_message

T = TypeVar("T")

# With waits of about 1, 2, 4 … seconds, these span two minutes.
MAX_FAILURES = 8
_MAX_RETRY_AFTER = 3600


def provider_for(engine: Engine, model: Any) -> Provider:
    try:
        provider = registry.resolve(engine.agent.model if model is None else model)
    except ProviderError as error:
        raise Halt(error.kind, error.detail) from error
    budget.require_price(engine, provider)
    return provider


class Attempt:
    """It is also the provider's Exchange."""

    usage: Usage
    cost: Decimal | None

    def __init__(
        self,
        engine: Engine,
        provider: Provider,
        plan: Plan,
        digest: str,
        summarise_before: int | None = None,
    ) -> None:
        self._engine = engine
        self._provider = provider
        self._shown = summarise_before is None
        self._drafts: dict[bool, list[str]] = {False: [], True: []}
        self._lengths = {False: 0, True: 0}
        self._aborted = False
        self._thread = threading.get_ident()
        self._looked_at = time.monotonic()
        composed = events.ContextPlanComposed(digest, self._new_plan(plan), summarise_before)
        self.seq = engine.record(composed)

    def _new_plan(self, plan: Plan) -> ContentRef | None:
        stored, composer = self._engine.state.context.plan_ref, self._engine.composer
        if stored and composer and composer.plan is plan and composer.plan_hash == stored.hash:
            return None
        return self._engine.hold.journal.store(to_canonical_bytes(plan), JSON)

    def make(self, request: Request, input_tokens: int) -> Reply | None:
        """None if the call was overtaken by an input, or failed and has been recorded so."""
        engine = self._engine
        engine.hold.commit()
        if engine.next_delivery():
            return None
        try:
            reply = self._provider.complete(request, self)
        except Aborted:
            thought = "".join(self._drafts[True])
            thinking = (Thinking(thought),) if thought else ()
            reply = Reply("".join(self._drafts[False]), thinking=thinking, cut="interrupt")
        except ProviderError as error:
            self.fail(error)
            return None
        except LedgerError:
            raise
        except Exception as error:
            raise engine.halt_for("provider_error", "The model call", error) from error
        reply.text = clean_text(reply.text)
        self.usage = reply.usage or Usage(
            input_tokens,
            estimate_message(Message("assistant", reply.text, calls=reply.calls)),
            estimated=True,
        )
        self.cost = self._provider.cost(self.usage)
        return reply

    def fail(self, error: ProviderError, paid: bool = False) -> None:
        """Record the failure. The task then waits on a durable timer, compacts, or stops."""
        failures = self._engine.state.runtime.model_failures + 1
        again = failures < MAX_FAILURES
        retry_at = None
        if error.transient and again:
            backoff = 2 ** (failures - 1) * random.uniform(0.75, 1)
            asked = error.retry_after
            retry_at = clock.after(
                backoff if asked is None else min(max(asked, 0), _MAX_RETRY_AFTER)
            )
        detail = clean_text(error.detail)[:2000]
        usage, cost = (self.usage, self.cost) if paid else (None, None)
        failed = events.LLMRequestFailed(
            self._provider.name, error.kind, detail, retry_at, usage, cost
        )
        self._engine.record(failed, "llm", "llm", self.seq)
        if not (retry_at or (again and error.kind == "context_overflow")):
            raise Halt(error.kind, detail)

    def write(self, text: str, thinking: bool = False) -> None:
        if self._aborted or (threading.get_ident() == self._thread and self._is_halting()):
            raise Aborted
        text = clean_text(text)
        self._drafts[thinking].append(text)
        if self._shown:
            hold = self._engine.hold
            delta = Delta(hold.lease.task_id, self.seq, thinking, self._lengths[thinking], text)
            hold.resources.outbox.add_delta(delta)
        self._lengths[thinking] += len(text)

    def content(self, ref: ContentRef) -> bytes:
        return self._engine.hold.content(ref)

    def detached(self, call: Callable[[], T]) -> T:
        hold = self._engine.hold
        outcome: Future[T] = Future()

        def run() -> None:
            try:
                outcome.set_result(call())
            except BaseException as error:
                outcome.set_exception(error)
            hold.bell.set()

        threading.Thread(target=run, name="noeta-model", daemon=True).start()
        while True:
            hold.bell.clear()
            if outcome.done():
                return outcome.result()
            if self._is_halting():
                self._aborted = True
                raise Aborted
            hold.bell.wait(hold.resources.poll)

    def _is_halting(self) -> bool:
        hold, now = self._engine.hold, time.monotonic()
        if hold.resources.poll and now - self._looked_at >= hold.resources.poll:
            self._looked_at = now
            hold.poke()
        return self._engine.is_halting()
