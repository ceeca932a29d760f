"""Tools that an agent opts into by listing them in `tools=`."""

from dispatch.toolkit.files import read, read_under_another_name, search, write
from dispatch.toolkit.models import model_tool
from dispatch.toolkit.planning import activate_skill_tool, record_progress, set_todos
from dispatch.toolkit.waiting import ask_user, delegate_tool, sleep, wait_for_signal

__all__ = [
    "activate_skill_tool",
    "ask_user",
    "delegate_tool",
    "model_tool",
    "read",
    "read_under_another_name",
    "record_progress",
    "search",
    "set_todos",
    "sleep",
    "wait_for_signal",
    "write",
]
