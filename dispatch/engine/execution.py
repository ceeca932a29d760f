"""Running a tool under its declared effect."""

import copy
import time
from collections.abc import Callable
from functools import partial

from dispatch.engine import recovery
from dispatch.engine.core import Engine
from dispatch.engine.invocation import (
    Detached,
    Outcome,
    call_tool,
    only_the_logs_database,
    outcome_of,
)
from dispatch.engine.vetting import Cleared
from dispatch.queue.pools import Pool
from ledger import events
from ledger.errors import LedgerError
from ledger.state import OpenCall

# The pause before each further attempt at an idempotent call.
_PAUSES = (0.1, 0.4, 1.6)
MAX_ATTEMPTS = len(_PAUSES) + 1


class _RollBack(Exception):
    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


def record_start(engine: Engine, cleared: Cleared) -> None:
    call = cleared.call
    started = events.ToolCallStarted(call.id, cleared.tool.effect, call.arguments)
    engine.record(started, cause=call.seq, tool=call.name)


def run_reads(engine: Engine, reads: list[Cleared]) -> None:
    if not _begin(engine, reads):
        return
    if len(reads) == 1:
        outcomes = [_invoke(engine, reads[0])]
    else:
        pool = engine.hold.resources.tools
        with pool.shielded():
            running = [Detached(_work(engine, read), pool, read.tool.timeout) for read in reads]
            outcomes = [each.wait() for each in running]
    for read, outcome in zip(reads, outcomes, strict=True):
        if not engine.is_cut_off(read.call.id, outcome.error):
            _close(engine, read.call, outcome)
    _run_again(engine)


def run_change(engine: Engine, cleared: Cleared) -> None:
    call = cleared.call
    if call.failures:
        engine.hold.commit()
        time.sleep(_PAUSES[call.failures - 1])
    if not _begin(engine, [cleared]):
        return
    if cleared.tool.effect == "atomic":
        _run_atomic(engine, cleared)
        return
    outcome = _invoke(engine, cleared)
    if outcome.error:
        error = engine.log_failure(f"Tool {call.name}", outcome.error)
        failed = events.ToolAttemptFailed(call.id, error)
        engine.record(failed, "tool", "tool", call.started_seq, call.name)
    else:
        _close(engine, call, outcome)
    # After the last call, the result commits with the next plan instead.
    if engine.state.runtime.calls:
        engine.hold.commit()


def transact(
    engine: Engine,
    call_id: str,
    work: Callable[[], str],
    record: Callable[[str], object],
    seconds: float,
    release: bool = False,
) -> Outcome | None:
    """Commit `work`'s writes together with what `record` records about its result.

    Returns None on success. Otherwise the caller reads the engine's state to learn if the commit
    landed all the same, and an outcome with no error means that the connection was lost.
    """

    def confined() -> str:
        with only_the_logs_database():
            return work()

    def in_transaction(pool: Pool) -> None:
        outcome = Detached(confined, pool, seconds).wait()
        if outcome.error or outcome.refused:
            raise _RollBack(outcome)
        record(outcome.text)

    owner = copy.copy(engine.owner)
    try:
        engine.hold.atomic(in_transaction, seconds, release)
    except _RollBack as rollback:
        outcome = rollback.outcome
    except LedgerError:
        raise
    except Exception as error:
        # A constraint that failed at COMMIT, a lost connection, or an on_commit callback.
        outcome = Outcome(error=error)
        engine.reload()
    else:
        return None
    # Changes to `ctx.user` are rolled back in memory too.
    engine.owner = owner
    return Outcome() if engine.is_cut_off(call_id, outcome.error) else outcome


def _run_atomic(engine: Engine, cleared: Cleared) -> None:
    call, seconds = cleared.call, cleared.tool.timeout
    assert seconds
    record = partial(engine.close_call, call)
    failure = transact(engine, call.id, _work(engine, cleared), record, seconds)
    if failure is None:
        return
    still_open = engine.state.runtime.calls.get(call.id)
    if still_open is None:
        if failure.error:
            engine.log_failure(f"A commit callback of tool {call.name}", failure.error)
    elif failure.error or failure.refused:
        _close(engine, still_open, failure)
    else:
        _run_again(engine)


def _run_again(engine: Engine) -> None:
    """Seal any call that a lost connection cut off."""
    if engine.state.runtime.calls:
        recovery.seal_unfinished_work(engine, engine.state.runtime.crashes)


def _begin(engine: Engine, starting: list[Cleared]) -> bool:
    """Commit the starts. False if a halt turned up just then, in time to keep them from running."""
    retried = {cleared.call.id for cleared in starting if cleared.call.started_seq}
    for cleared in starting:
        record_start(engine, cleared)
    engine.hold.commit()
    if retried or not engine.is_halting():
        return True
    for cleared in starting:
        engine.close_call(cleared.call, "This call was not run: the task was halted.", "skipped")
    return False


def _work(engine: Engine, cleared: Cleared) -> Callable[[], str]:
    return partial(call_tool, cleared.tool, engine.context(cleared.call.id), cleared.arguments)


def _invoke(engine: Engine, cleared: Cleared) -> Outcome:
    work, seconds = _work(engine, cleared), cleared.tool.timeout
    pool = engine.hold.resources.tools
    with pool.shielded():
        if seconds is None:
            return outcome_of(work, engine.hold.loan)
        return Detached(work, pool, seconds).wait()


def _close(engine: Engine, call: OpenCall, outcome: Outcome) -> None:
    if outcome.error:
        error = engine.log_failure(f"Tool {call.name}", outcome.error)
        engine.close_call(call, f"The tool failed with {error}, and changed nothing.", "error")
    else:
        engine.close_call(call, outcome.text, "error" if outcome.refused else None)
