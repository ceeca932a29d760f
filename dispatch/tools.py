"""A tool is a typed function with a declared effect."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Protocol, get_args, overload

from django.core.exceptions import ImproperlyConfigured

from dispatch import declarations
from dispatch.signatures import FunctionSignature
from ledger.request import ToolSchema

Effect = Literal["read", "atomic", "idempotent", "external"]
NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
# An atomic tool holds locks, so it never runs without a limit.
ATOMIC_TIMEOUT = 30.0


class ToolError(Exception):
    """A clean refusal: nothing has happened, and the model is shown the text."""


class ToolsUnavailable(Exception):
    """A source cannot list its tools. The text enters the log, and the task stops resumably."""


@dataclass(frozen=True)
class Approval:
    """Who must approve a call: "owner", or a permission such as "shop.approve_refund"."""

    by: str = "owner"
    # Given the validated arguments. Without it, every call needs approval.
    when: Callable[[Mapping[str, Any]], bool] | None = None
    # Seconds after which an undecided call is denied.
    timeout: float | None = None

    def __post_init__(self) -> None:
        declarations.require_approver(self.by)
        declarations.require_seconds("An approval's timeout", self.timeout)
        if self.when is not None:
            declarations.require_sync("An approval's `when`", self.when)


class Signature(Protocol):
    """What the model is told about a tool, and how its arguments are checked."""

    @property
    def description(self) -> str: ...

    @property
    def parameters(self) -> str:
        """JSON Schema, as text."""

    @property
    def takes_context(self) -> bool: ...

    def parse(self, arguments: str) -> dict[str, Any]:
        """Keyword arguments from JSON text. Raises ValueError, whose text goes to the model."""


@dataclass(frozen=True, eq=False)
class Tool:
    name: str
    function: Callable[..., Any]
    signature: Signature
    # "engine" marks a built-in tool, which returns a Decision for the Engine to perform.
    effect: Effect | Literal["engine"] = "external"
    approval: Approval | None = None
    timeout: float | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    @cached_property
    def schema(self) -> ToolSchema:
        return ToolSchema(self.name, self.signature.description, self.signature.parameters)


class ToolSource(Protocol):
    """Tools that are known only at run time. It is asked once for each lease."""

    def tools(self) -> Sequence[Tool]:
        """Raises ToolsUnavailable."""


@overload
def tool(function: Callable[..., Any], /) -> Tool: ...
@overload
def tool(
    *,
    effect: Effect = ...,
    approval: str | Approval | None = ...,
    timeout: float | None = ...,
    name: str | None = ...,
) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    effect: Effect = "external",
    approval: str | Approval | None = None,
    timeout: float | None = None,
    name: str | None = None,
) -> Tool | Callable[[Callable[..., Any]], Tool]:
    """Make a function a tool. Its type hints and docstring are what the model is shown."""

    def build(function: Callable[..., Any]) -> Tool:
        if isinstance(function, Tool):
            raise ImproperlyConfigured(f"{function.name} is a tool already.")
        if not callable(function):
            raise ImproperlyConfigured(f"@tool takes options by name, as in effect={function!r}.")
        label = name or declarations.name_of(function)
        if not NAME.fullmatch(label):
            raise ImproperlyConfigured(f"Tool {label!r}: use up to 64 letters, digits, _ or -.")
        if effect not in get_args(Effect):
            raise ImproperlyConfigured(f"Tool {label}: effect must be one of {get_args(Effect)}.")
        if effect == "atomic" and declarations.is_async(function):
            raise ImproperlyConfigured(f"Tool {label}: an atomic tool cannot be async.")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ImproperlyConfigured(f"Tool {label}: return the result, instead of yielding it.")
        declarations.require_seconds(f"Tool {label}: timeout", timeout)
        return Tool(
            label,
            function,
            FunctionSignature(function),
            effect,
            approval if approval is None or isinstance(approval, Approval) else Approval(approval),
            timeout or (ATOMIC_TIMEOUT if effect == "atomic" else None),
        )

    return build if function is None else build(function)
