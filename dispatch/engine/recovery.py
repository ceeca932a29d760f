"""What a new lease holder does about work that the last one left unfinished."""

from dispatch.engine.core import OPERATOR, Engine
from dispatch.queue import alibi, claims
from ledger import events
from ledger.state import OpenCall, State
from ledger.values import Stop

# A task is parked when this many workers have died at one point of it.
MAX_CRASHES = 3
CALL_CHOICES = ("done", "retry", "failed")


def seal_unfinished_work(engine: Engine, crashes: int | None = None) -> None:
    """Fold then makes each sealed call ready to run again, or in doubt, by its effect."""
    state, runtime = engine.state, engine.state.runtime
    crashes = _count_crashes(engine) if crashes is None else crashes
    started = [call for call in runtime.calls.values() if call.phase == "started"]
    if state.ended or not (started or runtime.request_seq or crashes > runtime.crashes):
        return
    cause = runtime.request_seq or (started[0].started_seq if started else None)
    call_ids = tuple(call.id for call in started) or None
    engine.record(events.StepAttemptAbandoned(crashes, call_ids), cause=cause)
    why = f"Its worker has died {crashes} times at this point."
    if crashes >= MAX_CRASHES and runtime.ending:
        # An ask would not hold it: ending withdraws every ask, and runs on_finish again.
        engine.record(events.TaskStopped(Stop("on_finish_failed", f"The task cannot end. {why}")))
    elif crashes >= MAX_CRASHES:
        for call in started:
            park(engine, call, why)
        if not started:
            prompt = f"This task is parked. {why}"
            engine.open_ask("parked", OPERATOR, prompt, choices=("retry", "failed"))
    # The count must be stored before the work is tried again.
    engine.hold.commit()
    if crashes >= MAX_CRASHES:
        engine.hold.resources.log.run(claims.clear_suspects)


def _count_crashes(engine: Engine) -> int:
    """The index counts every lost lease. The log counts at most one death for each attempt."""
    lease = engine.hold.lease
    is_to_blame = bool(lease.crashes) and not alibi.take(lease.task_id)
    return min(lease.crashes, engine.state.runtime.crashes + is_to_blame)


def park(engine: Engine, call: OpenCall, why: str) -> None:
    prompt = f"The call to {call.name} is parked. {why}"
    if call.effect in ("external", "idempotent"):
        key = engine.context(call.id).idempotency_key
        prompt += (
            " It may have happened, and if its worker was only frozen it may still land late."
            f" Its idempotency key is {key}."
        )
    engine.open_ask("parked", OPERATOR, prompt, call, choices=CALL_CHOICES)


def has_task_wide_ask(state: State) -> bool:
    asks = state.runtime.asks
    return bool(asks) and any(ask.call_id is None for ask in asks.values())
