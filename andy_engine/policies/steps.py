"""The next step of a run, as a function of its state, its limits and the time."""

from enum import Enum, auto
from functools import lru_cache
from typing import Self

from andy_engine.context.view import View
from andy_engine.journal.entries import Entry, WindowClosed, WindowOpened
from andy_engine.journal.messages import Notice
from andy_engine.journal.stop_reason import StopReason
from andy_engine.policies.continuation import AgentContinuationPolicy, require_count, seconds_of
from andy_engine.policies.state import RunState
from andy_tools.support.frozen import frozen

MAX_EMPTY_REPLIES = 3
MAX_OVERFLOWS = 12
DEFAULT_OUTPUT_TOKENS = 4096
_UNKNOWN_MODEL_OUTPUT_TOKENS = 32_768
_NOTICES = {
    "cut_off": "Your reply hit the output limit. Continue exactly where it stopped.",
    "cut_off_early": "You hit the output limit before writing any text. Think less.",
    "empty": "Your reply was empty. Call a tool, or give your final answer.",
    "repeating": (
        "You are repeating the same calls and getting the same results. One more repeat will "
        "stop this run. Try something different, or give your final answer."
    ),
    "soft_deadline": "Time is nearly up for this request. Finish now with your final answer.",
    "last_turn": (
        "This is your last turn for this request. Give your final answer now, and say what is "
        "left undone, if anything."
    ),
}


class Action(Enum):
    ASK_MODEL = auto()
    RUN_TOOLS = auto()
    CHECK_ANSWER = auto()
    WRITE_CHECKPOINT = auto()


Step = Action | StopReason | Entry
"""Something to do, a reason to stop, or an entry to append."""


@frozen
class Limits:
    turns_per_window: int
    output_tokens: int | None
    """None if the host left it to the engine."""
    context_tokens: int | None
    policy: AgentContinuationPolicy
    continues: bool
    hard_seconds: float
    soft_seconds: float
    reminds: bool
    remembers: bool
    """It can recall its owner's other sessions."""

    @classmethod
    def of(
        cls,
        max_turns: int,
        max_output_tokens: int | None,
        max_context_tokens: int | None,
        policy: AgentContinuationPolicy | None,
        reminds: bool,
        remembers: bool,
    ) -> Self:
        require_count("max_turns", max_turns)
        if max_output_tokens is not None:
            require_count("max_output_tokens", max_output_tokens)
        if max_context_tokens is not None:
            require_count("max_context_tokens", max_context_tokens)
        if not isinstance(policy, AgentContinuationPolicy | None):
            raise TypeError("continuation_policy must be an AgentContinuationPolicy.")
        applied = policy or _one_window(max_turns)
        seconds = seconds_of(applied.max_elapsed_time), seconds_of(applied.soft_deadline)
        sizes = max_turns, max_output_tokens, max_context_tokens
        return cls(*sizes, applied, policy is not None, *seconds, reminds, remembers)

    def owes_reminder(self, view: View) -> bool:
        return view.is_reminder_due and self.reminds and (view.is_partial or self.remembers)

    @property
    def grows_output(self) -> bool:
        """Nobody has limited a reply's length, so the engine may allow what the model needs."""
        return self.output_tokens is None and self.policy.max_output_tokens_ceiling is None


@lru_cache
def _one_window(turns: int) -> AgentContinuationPolicy:
    """What applies without a policy: the other fields keep their defaults."""
    return AgentContinuationPolicy(max_total_turns=turns, max_continuation_windows=0)


def next_step(state: RunState, limits: Limits, elapsed: float) -> Step:
    if state.answer is not None:
        return Action.CHECK_ANSWER
    if elapsed >= limits.hard_seconds:
        return StopReason.CONTINUATION_TIME_EXCEEDED
    if state.calls.open:
        return Action.RUN_TOOLS
    return (
        _reason_to_stop(state, limits)
        or _boundary_step(state, limits)
        or _due_notice(state, limits, elapsed)
        or Action.ASK_MODEL
    )


def output_allowance(state: RunState, limits: Limits, model_limit: int | None) -> int:
    if limits.grows_output:  # fourfold, since three cut-offs in a row end a run
        grown = DEFAULT_OUTPUT_TOKENS << 2 * state.cut_offs
        return min(grown, model_limit or _UNKNOWN_MODEL_OUTPUT_TOKENS)
    first = limits.output_tokens or DEFAULT_OUTPUT_TOKENS
    return max(first, min(first << state.cut_offs, limits.policy.max_output_tokens_ceiling or 0))


def _reason_to_stop(state: RunState, limits: Limits) -> StopReason | None:
    policy = limits.policy
    if state.refusal is not None:
        return StopReason.CONTENT_FILTERED
    if state.cut_offs_in_a_row and (
        state.cut_offs_in_a_row >= policy.max_consecutive_output_limit_responses
        or state.cut_offs >= policy.max_total_output_limit_responses
    ):
        return StopReason.OUTPUT_LIMIT_EXHAUSTED
    if state.overflows_in_a_row >= MAX_OVERFLOWS:
        return StopReason.CONTEXT_OVERFLOW
    if state.empties_in_a_row >= MAX_EMPTY_REPLIES:
        return StopReason.EMPTY_RESPONSE
    if state.progress and state.progress.round_occurrences >= policy.equivalent_tool_round_limit:
        return StopReason.NO_PROGRESS
    if state.handoffs is not None and state.handoffs.go_round:
        return StopReason.NO_PROGRESS
    if state.turns < policy.max_total_turns:
        return None
    if limits.continues:
        return StopReason.CONTINUATION_TOTAL_TURNS_EXCEEDED
    return StopReason.MAX_TURNS_EXCEEDED


def _boundary_step(state: RunState, limits: Limits) -> Step | None:
    match state.boundary:
        case None:
            return WindowClosed() if state.window_turns >= limits.turns_per_window else None
        case "closed":
            if state.window > limits.policy.max_continuation_windows:
                return StopReason.CONTINUATION_WINDOWS_EXCEEDED
            return Action.WRITE_CHECKPOINT
        case "checkpointed":
            repeats = state.progress.window_repeats if state.progress else 0
            if repeats >= limits.policy.equivalent_checkpoint_limit:
                return StopReason.CONTINUATION_NO_PROGRESS
            return WindowOpened()


def _due_notice(state: RunState, limits: Limits, elapsed: float) -> Notice | None:
    policy, reply, due = limits.policy, state.reply, []
    if state.cut_offs_in_a_row and reply is not None and not reply.tool_calls:
        due.append("cut_off" if any(state.pieces) else "cut_off_early")
    if state.empties_in_a_row:
        due.append("empty")
    occurrences = state.progress.round_occurrences if state.progress else 0
    if 1 < occurrences == policy.equivalent_tool_round_limit - 1:
        due.append("repeating")
    if elapsed >= limits.soft_seconds and not state.knows_deadline:
        due.append("soft_deadline")
    is_last_window = state.window > policy.max_continuation_windows
    if state.turns + 1 == policy.max_total_turns or (
        is_last_window and state.window_turns + 1 == limits.turns_per_window
    ):
        due.append("last_turn")
    for topic in due:
        if topic not in state.told:
            return Notice(topic, _NOTICES[topic])
    return None
