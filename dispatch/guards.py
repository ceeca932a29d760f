"""A guard is asked before every tool call, spawn and finish. Returning None allows it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from dispatch import declarations
from dispatch.context import ToolContext
from dispatch.policy import View


@dataclass(frozen=True, slots=True)
class Action:
    kind: Literal["tool", "spawn", "finish"]
    # The tool's or the subagent's name; empty for a finish.
    name: str
    # A tool's validated arguments, a spawn's {"goal": ...} or a finish's {"answer": ...}.
    arguments: Mapping[str, Any]
    view: View


@dataclass(frozen=True)
class Deny:
    # The model is shown this.
    reason: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "reason", str(self.reason))


@dataclass(frozen=True)
class RequireApproval:
    # "owner", or a permission.
    by: str = "owner"
    # The approver is shown this.
    reason: str = ""
    timeout: float | None = None

    def __post_init__(self) -> None:
        declarations.require_approver(self.by)
        declarations.require_seconds("An approval's timeout", self.timeout)
        object.__setattr__(self, "reason", str(self.reason))


Verdict = Deny | RequireApproval | None
Guard = Callable[[ToolContext, Action], Verdict]


@dataclass(frozen=True)
class Limits:
    """The built-in guards. The counts start again on a message, answer, signal or resume."""

    # Replies in a row that make the very same calls, before those calls are denied.
    repeats: int = 5
    # Levels of children below a task that a person started.
    depth: int = 3
    # Replies, before the task stops.
    iterations: int = 2000
    # Answers that may be sent back for not fitting `output` or for being denied.
    corrections: int = 3
