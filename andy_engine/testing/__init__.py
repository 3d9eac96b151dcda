"""For hosts' tests: a scripted model, a fake clock, and recorded traffic."""

from andy_engine.testing.clock import FakeClock
from andy_engine.testing.recording import RecordingProvider, ReplayProvider
from andy_engine.testing.scripted import ScriptedProvider, ScriptError, call, cut_off, hang

__all__ = [
    "FakeClock",
    "RecordingProvider",
    "ReplayProvider",
    "ScriptError",
    "ScriptedProvider",
    "call",
    "cut_off",
    "hang",
]
