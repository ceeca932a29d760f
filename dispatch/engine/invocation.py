"""Calling a user's function: on which thread, with which connection, and for how long."""

import asyncio
import contextlib
import contextvars
import inspect
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from typing import Any, NamedTuple

from asgiref.sync import async_to_sync
from django.core.exceptions import ObjectDoesNotExist, PermissionDenied, ValidationError
from django.db import connections
from django.db.transaction import TransactionManagementError
from django.http import Http404

from dispatch.context import ToolContext
from dispatch.encoding import to_text
from dispatch.queue.pools import Loan, Pool, lent
from dispatch.tools import Tool, ToolError
from ledger import db
from ledger.canonical import clean_text

_REFUSALS = (ToolError, ValidationError, PermissionDenied, ObjectDoesNotExist, Http404)
_READS = ("SELECT", "SHOW", "SET", "BEGIN", "SAVEPOINT", "RELEASE", "ROLLBACK")


class Outcome(NamedTuple):
    """A result, a clean refusal, or an exception that nobody expected."""

    text: str = ""
    refused: bool = False
    error: BaseException | None = None


def outcome_of(work: Callable[[], str], loan: Loan | None) -> Outcome:
    """`loan` is this thread's connection, where it has borrowed one."""
    try:
        # A copy, so that a time zone or language that it activates ends with it.
        text = contextvars.copy_context().run(work)
        if loan is not None and loan.is_left_open():
            raise TransactionManagementError("The transaction that it left open is rolled back.")
        return Outcome(text)
    except _REFUSALS as refusal:
        lines = refusal.messages if isinstance(refusal, ValidationError) else [str(refusal)]
        return Outcome(clean_text(" ".join(lines)) or type(refusal).__name__, refused=True)
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        return Outcome(error=error)


def call_tool(tool: Tool, context: ToolContext, arguments: dict[str, Any]) -> str:
    leading = (context,) if tool.signature.takes_context else ()
    value = tool.function(*leading, **arguments)
    # Judged by the result, since a plain decorator hides that a function is async.
    if type(value) is not str and inspect.isawaitable(value):
        if tool.effect == "atomic":
            if inspect.iscoroutine(value):
                value.close()
            raise ToolError("This tool cannot run: an atomic tool cannot be async.")
        # The ORM cannot load it from inside the event loop.
        with contextlib.suppress(ObjectDoesNotExist):
            _ = leading and context.subject
        value = async_to_sync(_within)(tool.timeout, value)
    try:
        return to_text(value)
    except (TypeError, ValueError) as error:
        cause = error if "has no JSON form" in str(error) else "it cannot be encoded"
        return f"The tool ran, but its result cannot be shown: {cause}."


async def _within(seconds: float | None, pending: Awaitable[Any]) -> Any:
    return await asyncio.wait_for(pending, seconds)


class Detached:
    """Work on a thread of its own, which can be walked away from when its time is up."""

    def __init__(self, work: Callable[[], str], pool: Pool, seconds: float | None) -> None:
        self._loan = Loan(pool)
        self._outcome: Future[Outcome] = Future()
        self._deadline = None if seconds is None else time.monotonic() + seconds
        threading.Thread(target=self._run, args=(work,), name="noeta-tool", daemon=True).start()

    def _run(self, work: Callable[[], str]) -> None:
        try:
            with lent(self._loan):
                outcome = outcome_of(work, self._loan)
            self._outcome.set_result(outcome)
        except BaseException as error:
            self._outcome.set_exception(error)

    def wait(self) -> Outcome:
        left = None if self._deadline is None else max(self._deadline - time.monotonic(), 0)
        try:
            return self._outcome.result(left)
        except TimeoutError as error:
            self._loan.give_back(revoke=True)
            return Outcome(error=error)


class OtherDatabase(BaseException):
    """Not an Exception, so that a tool's own handlers cannot hide it."""


@contextlib.contextmanager
def only_the_logs_database() -> Iterator[None]:
    """Refuse writes that the log's transaction could not roll back."""

    def check(execute: Any, sql: str, params: Any, many: bool, context: dict[str, Any]) -> Any:
        if not sql.lstrip("( \n\t").upper().startswith(_READS):
            raise OtherDatabase(context["connection"].alias)
        return execute(sql, params, many, context)

    try:
        with contextlib.ExitStack() as stack:
            for alias in set(connections) - {db.alias()}:
                stack.enter_context(connections[alias].execute_wrapper(check))
            yield
    except OtherDatabase as error:
        raise ToolError(
            f"An atomic write must go to the log's database, not to {error}. Nothing was changed."
        ) from None
