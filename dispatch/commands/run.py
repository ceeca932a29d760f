"""One task, on a worker in this process. It is as durable as any other, and shows in the pages."""

import json
import signal
import threading
import time
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from django.contrib.auth import get_user_model
from django.core.exceptions import ObjectDoesNotExist
from django.core.management.base import BaseCommand, CommandError

from dispatch.client import Client, Conflict, NoetaError, WaitTimeout
from dispatch.commands.ready import require_migrations
from dispatch.commands.terminal import Terminal, describe, harmless
from dispatch.worker.process import Worker
from ledger.state import State
from ledger.values import ENDED

LEFT_WAITING = 3
_POLL_SECONDS = 0.1
_CANCEL_SECONDS = 5


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("agent")
    parser.add_argument("goal")
    parser.add_argument("--user", help="The task's owner, whose permissions apply.")
    parser.add_argument(
        "--wait",
        action="store_true",
        help="With no terminal, stay until asks are decided and signals sent from elsewhere, "
        f"instead of leaving the task suspended and exiting with {LEFT_WAITING}.",
    )


def handle(
    command: BaseCommand, agent: str, goal: str, user: str | None, wait: bool, **options: Any
) -> None:
    require_migrations()
    try:
        client = Client(_find_user(user)) if user else Client.system()
        task_id = client.start(agent, goal)
    except NoetaError as error:
        raise CommandError(str(error)) from None
    terminal = Terminal(client, task_id, command.stderr)
    with _working_on(task_id):
        try:
            terminal.say(f"Task {task_id}")
            state = _follow(client, task_id, terminal, wait)
        except KeyboardInterrupt:
            # Otherwise the next worker to start would carry on with it, unasked.
            with suppress(Conflict, WaitTimeout):
                client.cancel(task_id)
                client.wait(task_id, _CANCEL_SECONDS)
            raise CommandError("Interrupted: the task is cancelled.", returncode=130) from None
    if state.status != "completed":
        reason = state.failure.detail if state.failure else "It was cancelled."
        raise CommandError(harmless(f"The task did not complete. {reason}"))
    answer = state.answer
    text = answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False)
    command.stdout.write(harmless(text) if command.stdout.isatty() else text)


def _find_user(name: str) -> Any:
    try:
        user = get_user_model()._default_manager.get_by_natural_key(name)
    except ObjectDoesNotExist:
        user = None
    if user is None or not user.is_active:
        raise CommandError(f"There is no active user named {name}.")
    return user


@contextmanager
def _working_on(task_id: str) -> Iterator[None]:
    """Meanwhile SIGTERM acts as Ctrl-C does."""
    worker = Worker(root=task_id)
    thread = threading.Thread(target=worker.run, name="noeta-worker", daemon=True)
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    thread.start()
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
        worker.stop()
        thread.join()


def _follow(client: Client, task_id: str, terminal: Terminal, wait: bool) -> State:
    announced: set[str] = set()
    while True:
        state = None
        with suppress(WaitTimeout):
            state = client.wait(task_id, _POLL_SECONDS)
        terminal.show_progress()
        if state is None:
            continue
        if state.ended:
            return state
        reasons = _reasons_for_waiting(client, task_id)
        asks = list(client.asks(task_id))
        if terminal.is_attended and (mine := next(filter(client.can_decide, asks), None)):
            terminal.decide(mine)
            continue
        for ask in asks:
            if ask.id not in announced:
                announced.add(ask.id)
                terminal.say(f"Waiting for a decision in the inbox. {describe(ask)}")
        if (asks or reasons & {"signal", "message"}) and not (wait or terminal.is_attended):
            raise CommandError(
                "The task is left waiting. Any worker carries on with it once it is woken.",
                returncode=LEFT_WAITING,
            )
        time.sleep(_POLL_SECONDS)


def _reasons_for_waiting(client: Client, task_id: str) -> set[str]:
    """Raises if any task of the tree has stopped, since nothing here would resume it."""
    tasks = list(client.tasks().filter(root=task_id).exclude(status__in=ENDED))
    for task in tasks:
        stop = task.reason == "stopped" and client.state(task.id).runtime.stop
        if problem := task.problem or (stop and stop.detail):
            raise CommandError(harmless(f"{task.agent} has stopped, and can be resumed. {problem}"))
    return {task.reason for task in tasks}
