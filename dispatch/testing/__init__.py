"""Testing agents: the real engine on the test's own thread and transaction."""

from dispatch.policy import call
from dispatch.testing.scripted import ScriptedModel
from dispatch.testing.time import clock
from dispatch.worker.inline import run_until_idle

__all__ = ["ScriptedModel", "call", "clock", "run_until_idle"]
