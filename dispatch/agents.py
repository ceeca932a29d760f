"""Agents and tools: what an app's `agents.py` defines."""

import hashlib
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Any

import msgspec
from django.core.exceptions import ImproperlyConfigured

from dispatch.context import ToolContext
from dispatch.guards import Guard, Limits
from dispatch.policy import Policy, tool_calling_policy
from dispatch.signatures import Shape
from dispatch.toolkit import activate_skill_tool, delegate_tool, model_tool
from dispatch.tools import Approval, Tool, ToolError, ToolSource, tool
from ledger.canonical import to_canonical_bytes
from ledger.state import State
from ledger.values import Budget

__all__ = [
    "Agent",
    "Approval",
    "Budget",
    "Limits",
    "ToolContext",
    "ToolError",
    "model_tool",
    "tool",
]

START_PERMISSION = "noeta_dispatch.start_task"

registry: dict[str, "Agent"] = {}
# For each name, the places that have defined it. A system check reports more than one.
definitions: dict[str, set[str]] = {}


@dataclass(frozen=True, eq=False)
class Agent:
    """Making one registers it under its name."""

    name: str
    instructions: str = ""
    _: KW_ONLY
    # Shown to people who start tasks, and to agents that may delegate to this one.
    description: str = ""
    tools: Sequence[Tool | ToolSource] = ()
    model: Any = "default"
    policy: Policy = tool_calling_policy
    subagents: Sequence["Agent | str"] = ()
    # Instruction texts by name. The model sees each one's first line until it activates it.
    skills: Mapping[str, str] = field(default_factory=dict)
    budget: Budget | Mapping[str, Any] | None = None
    output: Any = None
    permission: str = START_PERMISSION
    guards: Sequence[Guard] = ()
    limits: Limits = field(default_factory=Limits)
    recall: Callable[[ToolContext, str], Sequence[str] | str | None] | None = None
    on_finish: Callable[[ToolContext, State], object] | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[\w.-]{1,100}", self.name):
            raise ImproperlyConfigured(f"Agent {self.name!r}: use letters, digits, _ . or -.")
        for item in self.tools:
            if not (isinstance(item, Tool) or hasattr(item, "tools")):
                raise ImproperlyConfigured(
                    f"Agent {self.name}: {item!r} needs the @tool decorator."
                )
        names = [item.name for item in self.fixed_tools]
        if repeated := {name for name in names if names.count(name) > 1}:
            raise ImproperlyConfigured(f"Agent {self.name} has two tools named {repeated.pop()}.")
        if inspect.iscoroutinefunction(self.on_finish):
            raise ImproperlyConfigured(f"Agent {self.name}: on_finish cannot be async.")
        _ = self.caps
        registry[self.name] = self
        definitions.setdefault(self.name, set()).add(_place_of_definition())

    @cached_property
    def caps(self) -> Budget | None:
        """`budget`, checked, and with its cost as a Decimal."""
        if self.budget is None:
            return None
        given = self.budget
        values = msgspec.structs.asdict(given) if isinstance(given, Budget) else dict(given)
        if values.get("cost") is not None:
            values["cost"] = Decimal(str(values["cost"]))
        if values.keys() - set(Budget.__struct_fields__) or any(
            cap is not None and cap <= 0 for cap in values.values()
        ):
            raise ImproperlyConfigured(
                f"Agent {self.name}: a budget has positive {', '.join(Budget.__struct_fields__)}."
            )
        return Budget(**values)

    @cached_property
    def subagent_names(self) -> list[str]:
        return [item if isinstance(item, str) else item.name for item in self.subagents]

    @cached_property
    def fixed_tools(self) -> list[Tool]:
        tools = [item for item in self.tools if isinstance(item, Tool)]
        if self.subagents:
            about = {
                n: registry[n].description if n in registry else "" for n in self.subagent_names
            }
            tools.append(delegate_tool(about))
        if self.skills:
            tools.append(activate_skill_tool(self.skills))
        return tools

    @cached_property
    def output_shape(self) -> Shape | None:
        return None if self.output is None else Shape(self.output)

    @cached_property
    def definition(self) -> str:
        """A hash of all that shapes the agent's conduct, apart from its functions' bodies."""
        tools = [
            (item.schema, item.effect, item.approval and item.approval.by)
            for item in self.fixed_tools
        ]
        parts = (
            self.name,
            self.instructions,
            tools,
            dict(self.skills),
            self.caps,
            self.limits,
            self.output_shape and self.output_shape.schema,
            [name_of(function) for function in (self.policy, *self.guards)],
        )
        return hashlib.sha256(to_canonical_bytes(parts)).hexdigest()


def name_of(function: object) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def _place_of_definition() -> str:
    frame = inspect.currentframe()
    while frame and frame.f_globals is globals():
        frame = frame.f_back
    return f"{frame.f_globals.get('__name__')}:{frame.f_lineno}" if frame else ""
