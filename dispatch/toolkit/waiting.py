"""Tools that suspend the task."""

from collections.abc import Mapping

from dispatch.declarations import MAX_SECONDS
from dispatch.policy import Ask, Assignment, Spawn, Wait
from dispatch.toolkit.builtin import builtin
from dispatch.tools import Tool, ToolError

MAX_CHILDREN = 200
MAX_SIGNAL_CHARS = 200


def _seconds(value: float | None) -> float | None:
    if value is not None and not 0 <= value <= MAX_SECONDS:
        raise ToolError(f"A time must be between 0 and {MAX_SECONDS} seconds.")
    return value


@builtin
def ask_user(question: str, choices: list[str] | None = None, timeout: float | None = None) -> Ask:
    """Ask the user a question and wait for the answer.

    Args:
        choices: The only answers allowed. Leave it out for free text.
        timeout: Seconds to wait at most.
    """
    # A blank answer is refused, so a blank choice could never be made.
    if not all(text.strip() for text in (question, *(choices or ()))):
        raise ToolError("Neither the question nor a choice may be blank.")
    return Ask(question, choices, _seconds(timeout))


@builtin
def sleep(seconds: float) -> Wait:
    """Wait for a time. Days are fine."""
    return Wait(seconds=_seconds(seconds))


@builtin
def wait_for_signal(kind: str, timeout: float | None = None) -> Wait:
    """Wait until another system sends this task a signal, and return its payload.

    Args:
        kind: The signal's name.
        timeout: Seconds to wait at most.
    """
    if not 0 < len(kind) <= MAX_SIGNAL_CHARS:
        raise ToolError(f"A signal's kind has 1 to {MAX_SIGNAL_CHARS} characters.")
    return Wait(kind, _seconds(timeout))


def delegate_tool(subagents: Mapping[str, str]) -> Tool:
    """`subagents` gives each one's description by name."""

    def delegate(tasks: list[Assignment], timeout: float | None = None) -> Spawn:
        """
        Args:
            timeout: Seconds after which unfinished tasks are cancelled.
        """
        if not 0 < len(tasks) <= MAX_CHILDREN:
            raise ToolError(f"Delegate 1 to {MAX_CHILDREN} tasks at a time.")
        if any(task.agent not in subagents for task in tasks):
            names = ", ".join(subagents) or "none"
            raise ToolError(f"The agents that you may delegate to: {names}.")
        if not all(task.goal.strip() for task in tasks):
            raise ToolError("Give each task a goal: the agent sees nothing else.")
        return Spawn(tasks, _seconds(timeout))

    listed = "".join(f"\n- {name}: {about}".rstrip(": ") for name, about in subagents.items())
    return builtin(
        delegate,
        "Give tasks to other agents, which work in parallel, and wait for their answers. "
        f"Each sees only the goal that you write for it. The agents:{listed}",
    )
