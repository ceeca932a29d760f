"""Agents and tools: what an app's `agents.py` defines."""

import hashlib
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

import msgspec
from django.core.exceptions import ImproperlyConfigured

from dispatch import declarations
from dispatch.context import ToolContext
from dispatch.declarations import name_of as name_of
from dispatch.guards import Guard, Limits
from dispatch.policy import Policy, tool_calling_policy
from dispatch.providers.base import Provider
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
        try:
            self._settle()
            self._check()
        except ImproperlyConfigured as error:
            raise ImproperlyConfigured(f"Agent {self.name}: {error}") from None
        registry[self.name] = self
        definitions.setdefault(self.name, set()).add(_place_of_definition())

    def _settle(self) -> None:
        settled = vars(self)
        for name in ("instructions", "description"):
            settled[name] = declarations.text(name, settled[name])
        for name in ("tools", "subagents", "guards"):
            settled[name] = declarations.items(name, settled[name])
        if not isinstance(self.skills, Mapping):
            raise ImproperlyConfigured("skills must be a dict of texts by name.")
        settled["skills"] = {n: declarations.text("a skill", t) for n, t in self.skills.items()}

    def _check(self) -> None:
        for item in self.tools:
            if not (isinstance(item, Tool) or hasattr(item, "tools")):
                raise ImproperlyConfigured(f"{item!r} needs the @tool decorator.")
            if isinstance(item, Agent):
                raise ImproperlyConfigured(f"{item.name} is an agent. List it in subagents.")
        if not all(isinstance(item, Agent | str) for item in self.subagents):
            raise ImproperlyConfigured("subagents must be agents or their names.")
        names = [item.name for item in self._list_tools()]
        if repeated := {name for name in names if names.count(name) > 1}:
            raise ImproperlyConfigured(f"it has two tools named {repeated.pop()}.")
        declarations.require_sync("policy", self.policy)
        for guard in self.guards:
            declarations.require_sync("a guard", guard)
        for name in ("recall", "on_finish"):
            if (hook := getattr(self, name)) is not None:
                declarations.require_sync(name, hook)
        if not isinstance(self.model, str | Provider | None):
            raise ImproperlyConfigured("model must be a string or a Provider.")
        if not isinstance(self.limits, Limits):
            raise ImproperlyConfigured("limits must be a Limits.")
        if not declarations.is_permission(self.permission):
            raise ImproperlyConfigured('permission must look like "app.codename".')
        _ = self.caps

    @cached_property
    def caps(self) -> Budget | None:
        """`budget`, checked, and with the very types that the log will read back."""
        if self.budget is None:
            return None
        given, known = self.budget, Budget.__struct_fields__
        with suppress(ArithmeticError, TypeError, ValueError, msgspec.ValidationError):
            values = msgspec.structs.asdict(given) if isinstance(given, Budget) else dict(given)
            caps = msgspec.convert(values, Budget, strict=False)
            amounts = (cap for cap in msgspec.structs.astuple(caps) if cap is not None)
            if values.keys() <= set(known) and all(0 < cap < 2**63 for cap in amounts):
                return caps
        raise ImproperlyConfigured(f"a budget has positive {', '.join(known)}.")

    @cached_property
    def subagent_names(self) -> list[str]:
        return [item if isinstance(item, str) else item.name for item in self.subagents]

    @cached_property
    def fixed_tools(self) -> list[Tool]:
        """Not kept before first use, since a subagent may be defined after this agent."""
        return self._list_tools()

    def _list_tools(self) -> list[Tool]:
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
        return None if self.output is None or self.output is str else Shape(self.output)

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


def _place_of_definition() -> str:
    frame = inspect.currentframe()
    while frame and frame.f_globals is globals():
        frame = frame.f_back
    return f"{frame.f_globals.get('__name__')}:{frame.f_lineno}" if frame else ""
