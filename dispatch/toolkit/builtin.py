from collections.abc import Callable

from dispatch.policy import Decision
from dispatch.signatures import FunctionSignature
from dispatch.tools import Tool


def builtin(function: Callable[..., Decision], description: str | None = None) -> Tool:
    """A tool that only returns a Decision, so that its whole effect is in the log."""
    return Tool(function.__name__, function, FunctionSignature(function, description), "engine")
