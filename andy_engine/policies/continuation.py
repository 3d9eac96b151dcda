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
    """Lets a long run go on past `max_turns`, and sets the limits that end it.

        policy = AgentContinuationPolicy(max_total_turns=40, max_continuation_windows=3)
        agent = container.agent(max_turns=10, continuation_policy=policy)

    A turn is one model request, and a window is at most `max_turns` of them. When a window is full,
    a checkpoint replaces the older messages and a new window starts. The policy also stops a run
    that keeps repeating itself.

    The limits start afresh with each run. Durations are seconds or a `timedelta`. A value that
    cannot work raises ValueError.
    """

    max_total_turns: int
    """The most model requests in the run, over all its windows."""
    max_continuation_windows: int = 2
    """The most windows after the first."""
    max_elapsed_time: Duration | None = None
    """When the run is stopped, even in the middle of a request or a tool."""
    soft_deadline: Duration | None = None
    """When the model is told, once, to finish."""
    max_consecutive_output_limit_responses: int = 3
    """The run stops after this many cut-off replies in a row."""
    max_total_output_limit_responses: int = 8
    """The run stops after this many cut-off replies in all."""
    max_output_tokens_ceiling: int | None = None
    """If set, a reply's allowance doubles after each cut-off, up to this many tokens."""
    rolling_tool_round_window: int = 8
    """How many of the latest tool rounds are searched for repeats. 0 turns that off."""
    equivalent_tool_round_limit: int = 3
    """The run stops when the same calls have given the same results this many times."""
    equivalent_checkpoint_limit: int = 1
    """The run stops when a whole window has been repeated this many times."""
    recent_tool_call_rounds: int = 3
    """How many of the latest rounds stay whole after a checkpoint, as far as they fit."""
    max_checkpoint_chars: int = 12_000
    """The longest checkpoint. The user's own words are not counted, and are never cut."""
    checkpoint_factory: Callable[[AgentCheckpointContext], MaybeAwaitable[str]] | None = None
    """Writes a checkpoint's text in place of Andy. If it raises, Andy's own text is used."""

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
