"""The limits of a run that may outlast one window."""

import math
from collections.abc import Callable

from andy_engine.context.checkpoint import AgentCheckpointContext
from andy_tools.calls import MaybeAwaitable
from andy_tools.support.clock import Duration, to_seconds
from andy_tools.support.frozen import frozen

_MINIMUMS = {
    "max_total_turns": 1,
    "max_continuation_windows": 0,
    "max_consecutive_output_limit_responses": 1,
    "max_total_output_limit_responses": 1,
    "rolling_tool_round_window": 0,
    "equivalent_tool_round_limit": 2,
    "equivalent_checkpoint_limit": 1,
    "recent_tool_call_rounds": 0,
    "max_checkpoint_chars": 1,
}


@frozen(kw_only=True)
class AgentContinuationPolicy:
    """Lets a run cross checkpoints into fresh windows of `max_turns`, under hard ceilings."""

    max_total_turns: int
    max_continuation_windows: int = 2
    max_elapsed_time: Duration | None = None
    soft_deadline: Duration | None = None
    max_consecutive_output_limit_responses: int = 3
    max_total_output_limit_responses: int = 8
    max_output_tokens_ceiling: int | None = None
    rolling_tool_round_window: int = 8
    equivalent_tool_round_limit: int = 3
    equivalent_checkpoint_limit: int = 1
    recent_tool_call_rounds: int = 3
    max_checkpoint_chars: int = 12_000
    checkpoint_factory: Callable[[AgentCheckpointContext], MaybeAwaitable[str]] | None = None

    def __post_init__(self) -> None:
        for name, minimum in _MINIMUMS.items():
            require_count(name, getattr(self, name), minimum)
        if self.max_output_tokens_ceiling is not None:
            require_count("max_output_tokens_ceiling", self.max_output_tokens_ceiling)
        for name in ("max_elapsed_time", "soft_deadline"):
            if (duration := getattr(self, name)) is not None:
                seconds = to_seconds(duration)
                if type(seconds) not in (int, float) or not 0 < seconds < math.inf:
                    raise ValueError(f"{name} must be a positive timedelta or number of seconds.")
        if seconds_of(self.max_elapsed_time) <= seconds_of(self.soft_deadline) < math.inf:
            raise ValueError("soft_deadline must be shorter than max_elapsed_time.")
        if self.checkpoint_factory is not None and not callable(self.checkpoint_factory):
            raise ValueError("checkpoint_factory must be a function.")


def seconds_of(limit: Duration | None) -> float:
    return math.inf if limit is None else to_seconds(limit)


def require_count(name: str, value: object, minimum: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or value < minimum:
        raise ValueError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
