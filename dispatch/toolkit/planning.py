"""Tools that keep the task's own notes, which outlast compaction."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from dispatch.policy import PatchState
from dispatch.toolkit.builtin import builtin
from dispatch.tools import Tool, ToolError
from ledger.values import TaskStatePatch, Todo


@dataclass(frozen=True)
class Item:
    text: str
    status: Literal["pending", "in_progress", "done"] = "pending"


@builtin
def set_todos(todos: list[Item]) -> PatchState:
    """Replace your to-do list. Give the whole list each time."""
    return PatchState(patch=TaskStatePatch(todos=tuple(Todo(t.text, t.status) for t in todos)))


@builtin
def record_progress(phase: str | None = None, decision: str | None = None) -> PatchState:
    """Note the phase that you are entering, or a decision that you must not forget."""
    return PatchState(
        patch=TaskStatePatch(phase=phase, decisions=(decision,) if decision else None)
    )


def activate_skill_tool(skills: Mapping[str, str]) -> Tool:
    def activate_skill(name: str) -> PatchState:
        if name not in skills:
            raise ToolError(f"The skills are: {', '.join(skills)}.")
        return PatchState(patch=TaskStatePatch(activate=(name,)))

    openings = {name: text.strip().partition("\n")[0][:200] for name, text in skills.items()}
    listed = "".join(f"\n- {name}: {opening}" for name, opening in openings.items())
    return builtin(activate_skill, f"Load a skill's full instructions. The skills:{listed}")
