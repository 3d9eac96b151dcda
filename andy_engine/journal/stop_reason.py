"""Why a run ended."""

from enum import StrEnum, auto


class StopReason(StrEnum):
    """Why a run ended or paused. Each member equals its name in lower case, such as "completed"."""

    COMPLETED = auto()
    """The model gave its final answer."""
    MAX_TURNS_EXCEEDED = auto()
    """The run used up `max_turns`, and has no continuation policy."""
    OUTPUT_LIMIT_EXHAUSTED = auto()
    """Too many replies were cut off by the output limit."""
    NO_PROGRESS = auto()
    """A round of calls kept giving the same results, or agents kept handing off in a circle."""
    CONTINUATION_NO_PROGRESS = auto()
    """A whole window repeated an earlier one."""
    CONTINUATION_TOTAL_TURNS_EXCEEDED = auto()
    """The run used up its policy's `max_total_turns`."""
    CONTINUATION_WINDOWS_EXCEEDED = auto()
    """The run used up its policy's `max_continuation_windows`."""
    CONTINUATION_TIME_EXCEEDED = auto()
    """The run reached its policy's `max_elapsed_time`."""
    TOKEN_BUDGET_EXCEEDED = auto()
    """The next request might have passed a budget's `max_total_tokens`."""
    COST_BUDGET_EXCEEDED = auto()
    """The next request might have passed a budget's `max_cost`."""
    CONTEXT_OVERFLOW = auto()
    """The request was too long for the model, and nothing more could be left out."""
    EMPTY_RESPONSE = auto()
    """Three replies in a row were empty."""
    CONTENT_FILTERED = auto()
    """The provider's filter, or a `before_model` or `after_model` hook, refused."""
    PROVIDER_ERROR = auto()
    """The provider rejected the request, or stayed down. See `result.provider_error`."""
    AWAITING_INPUT = auto()
    """A session has paused for a person, a job or a time. See `result.pending`."""
    CANCELLED = auto()
    """The run was cancelled."""
    ERROR = auto()
    """Your hook, scope, callback or provider raised, or the store failed. See `result.error`."""
