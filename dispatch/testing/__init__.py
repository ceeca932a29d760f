"""Testing agents: the real engine on the test's own thread and transaction."""

from dispatch.policy import call
from dispatch.testing.models import LiveModelCall, block_live_models, use_model
from dispatch.testing.replaying import ReplayDiffers, replay
from dispatch.testing.scripted import ScriptedModel, ScriptFailed
from dispatch.testing.time import clock
from dispatch.worker.inline import run_until_idle

__all__ = [
    "LiveModelCall",
    "ReplayDiffers",
    "ScriptFailed",
    "ScriptedModel",
    "block_live_models",
    "call",
    "clock",
    "replay",
    "run_until_idle",
    "use_model",
]
