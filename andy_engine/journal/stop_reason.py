"""Why a run ended."""

from enum import StrEnum, auto


class StopReason(StrEnum):
    COMPLETED = auto()
    MAX_TURNS_EXCEEDED = auto()
    OUTPUT_LIMIT_EXHAUSTED = auto()
    NO_PROGRESS = auto()
    CONTINUATION_NO_PROGRESS = auto()
    CONTINUATION_TOTAL_TURNS_EXCEEDED = auto()
    CONTINUATION_WINDOWS_EXCEEDED = auto()
    CONTINUATION_TIME_EXCEEDED = auto()
    TOKEN_BUDGET_EXCEEDED = auto()
    COST_BUDGET_EXCEEDED = auto()
    CONTEXT_OVERFLOW = auto()
    EMPTY_RESPONSE = auto()
    CONTENT_FILTERED = auto()
    PROVIDER_ERROR = auto()
    AWAITING_INPUT = auto()
    CANCELLED = auto()
    ERROR = auto()
