"""For hosts' tests: a scripted model, a fake clock, recorded traffic and rehearsals."""

from typing import TYPE_CHECKING

from andy_engine.testing.clock import FakeClock
from andy_engine.testing.recording import RecordingProvider, ReplayProvider
from andy_engine.testing.rehearsal.report import Rehearsal
from andy_engine.testing.scripted import ScriptedProvider, ScriptError, call, cut_off, hang

if TYPE_CHECKING:
    from andy_engine.testing.rehearsal.playing import rehearse
else:

    def __getattr__(name: str) -> object:
        """`rehearse` needs sessions, which a scripted model should not have to import."""
        if name != "rehearse":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from andy_engine.testing.rehearsal.playing import rehearse

        return rehearse


__all__ = [
    "FakeClock",
    "RecordingProvider",
    "Rehearsal",
    "ReplayProvider",
    "ScriptError",
    "ScriptedProvider",
    "call",
    "cut_off",
    "hang",
    "rehearse",
]
