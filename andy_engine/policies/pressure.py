"""Making a request fit: clip an oversize round, mask old output, checkpoint, and only then stop."""

from copy import copy
from dataclasses import dataclass
from operator import attrgetter

from andy_engine.context import cuts
from andy_engine.context.gauge import Gauge
from andy_engine.context.tokens import text_weight
from andy_engine.context.view import Row, View
from andy_engine.journal.entries import Clipped, ImagesHidden, Masked, Overflowed, WindowClosed
from andy_engine.journal.messages import ToolMessage
from andy_engine.journal.stop_reason import StopReason
from andy_engine.policies.state import RunState
from andy_engine.policies.steps import Action, Limits, Step

_SAFE_SHARE = 0.95  # of the window; the rest absorbs errors of estimation
_MIN_OUTPUT_TOKENS = 256
_MIN_CLIP_CHARS = 200
_HEADINGS_WEIGHT = 60
_MAX_IMAGES = 90  # Anthropic takes 100
_MAX_IMAGE_BYTES = 14_000_000  # in base64, just under the 20 MB that Gemini takes
_DOUBT = 0.7  # an estimate this much too high is common enough to let the provider judge

# Shares of the room that the system prompt, the tools and the user's words leave.
_LATEST_ROUND_SHARE = 0.5
_AFTER_MASKING_SHARE = 0.5
_WORTH_MASKING_SHARE = 0.1
_KEPT_TAIL_SHARE = 0.6
_KEPT_EXCHANGES_SHARE = 0.25
_RECORD_SHARE = 0.4
_LEAN_RECORD_SHARE = 0.25  # when windows are short

_REMINDER_SHARE = 0.125  # of the window
_MAX_REMINDER_WEIGHT = 2000


@dataclass(slots=True)
class Fit:
    """The next request, measured against the window. Sizes are in tokens unless called weight."""

    view: View
    gauge: Gauge
    window: int
    fixed_weight: int
    wanted_output: int

    @property
    def weight(self) -> int:
        return self.fixed_weight + self.view.weight

    @property
    def input_limit(self) -> float:
        return self.window * _SAFE_SHARE - min(self.wanted_output, self.window // 4)

    @property
    def output_tokens(self) -> int:
        left = int(self.window * _SAFE_SHARE) - self.gauge.tokens(self.weight)
        return min(self.wanted_output, max(left, min(_MIN_OUTPUT_TOKENS, self.window // 4), 1))

    @property
    def request_weight(self) -> int:
        return sum(row.weight for row in self.view.requests)

    @property
    def room(self) -> int:
        """The weight that is left for rounds and a checkpoint's record."""
        room = self.gauge.weight_within(self.input_limit) - self.fixed_weight
        return max(room - self.request_weight, 0)

    @property
    def round_weight(self) -> int:
        """Results that weigh no more than this are shown whole."""
        return int(self.room * _LATEST_ROUND_SHARE)

    def record_weight(self, state: RunState, limits: Limits) -> int:
        is_lean = _is_short_of_windows(state, limits)
        return int(self.room * (_LEAN_RECORD_SHARE if is_lean else _RECORD_SHARE))

    def reminder_weight(self, limits: Limits) -> int:
        """What is set aside for a reminder that is due."""
        if not limits.owes_reminder(self.view):
            return 0
        share = self.gauge.weight_within(self.window * _REMINDER_SHARE)
        return min(share, self.room // 4, _MAX_REMINDER_WEIGHT)

    def cut(self, state: RunState, limits: Limits, end: int) -> int:
        if state.is_fresh and self.view.requests:
            return cuts.keep_exchanges(self.view, self.room * _KEPT_EXCHANGES_SHARE)
        rounds = limits.policy.recent_tool_call_rounds
        if not state.boundary and self.view.latest_results:
            rounds = max(rounds, 1)
        return cuts.keep_rounds(self.view, rounds, self.room * _KEPT_TAIL_SHARE, end)

    def overflowed(self, model: str, stated_window: int | None, tokens: int | None) -> Overflowed:
        """What to learn from a refusal. If it teaches nothing, the window is guessed smaller."""
        gauge = copy(self.gauge)
        gauge.calibrate(self.weight, tokens or 0)
        refused = gauge.tokens(self.weight) + self.output_tokens
        window = min(stated_window or self.window, self.window)
        has_learned = window < self.window or gauge.tokens(self.weight) > self.gauge.tokens(
            self.weight
        )
        if not has_learned or refused <= window * _SAFE_SHARE:
            window = min(window, refused) * 3 // 4
        return Overflowed(model, window, window == stated_window, self.weight, tokens)


def relief(fit: Fit, state: RunState, limits: Limits, end: int) -> Step | None:
    """The next step towards a request that fits, or None if it may be sent."""
    if fit.view.attachment_sizes and (hiding := _hide_old_images(fit.view)):
        return hiding
    tokens = fit.gauge.tokens(fit.weight)
    # A reminder is not worth a window, so it then takes only what is spare.
    reserved = 0 if _costs_a_window(state, limits) else fit.reminder_weight(limits)
    if tokens + reserved * fit.gauge.scale <= fit.input_limit:
        return None
    least_output = min(fit.wanted_output, _MIN_OUTPUT_TOKENS, fit.window // 4)
    doubt = 1.0 if limits.context_tokens or state.overflows_in_a_row else _DOUBT
    largest_input = (fit.window - least_output) / doubt
    unavoidable = fit.fixed_weight + fit.request_weight
    if tokens > largest_input and unavoidable > fit.gauge.weight_within(largest_input):
        return StopReason.CONTEXT_OVERFLOW  # shrinking the history would lose it for nothing
    if step := _shrink(fit, state, limits, end):
        return step
    if tokens <= largest_input:
        return None
    if _is_last_window(state, limits) and _is_worth_a_checkpoint(fit, state, limits, end):
        return WindowClosed()
    if any(row.maskable_weight(False) for row in fit.view.rows):
        return Masked(end)
    return StopReason.CONTEXT_OVERFLOW


def _hide_old_images(view: View) -> ImagesHidden | None:
    """Down to half of each limit, since every change spoils the provider's cache."""
    count, size = len(view.attachment_sizes), sum(size for _, size in view.attachment_sizes)
    if count <= _MAX_IMAGES and size <= _MAX_IMAGE_BYTES:
        return None
    before = None
    for ref, own in sorted(view.attachment_sizes):
        if ref > view.last_reply or (2 * count <= _MAX_IMAGES and 2 * size <= _MAX_IMAGE_BYTES):
            break
        before, count, size = ref + 1, count - 1, size - own
    return None if before is None else ImagesHidden(before)


def _shrink(fit: Fit, state: RunState, limits: Limits, end: int) -> Step | None:
    view, room = fit.view, fit.room
    latest = view.latest_results
    if clip := _clip(latest, fit.round_weight):
        return clip
    in_use = view.weight - fit.request_weight
    unread_from = min((row.ref for row in latest), default=end)
    excess, is_last_window = in_use - room * _AFTER_MASKING_SHARE, _is_last_window(state, limits)
    mask, freed = _mask(view, unread_from, excess, keeps_facts=True)
    is_short = _costs_a_window(state, limits) and _is_short_of_windows(state, limits)
    if freed < room * _WORTH_MASKING_SHARE and is_short:
        mask, freed = _mask(view, unread_from, excess, keeps_facts=False)
    if mask and (freed >= room * _WORTH_MASKING_SHARE or is_last_window):
        return mask
    if not is_last_window and _is_worth_a_checkpoint(fit, state, limits, end):
        return WindowClosed() if _costs_a_window(state, limits) else Action.WRITE_CHECKPOINT
    mask = mask or _mask(view, unread_from, excess, keeps_facts=False)[0]
    return mask or _clip(latest, sum(row.weight for row in latest) - (in_use - room))


def _costs_a_window(state: RunState, limits: Limits) -> bool:
    """A checkpoint before the first request only tidies earlier runs, so that one is free."""
    return limits.continues and not state.is_fresh


def _is_short_of_windows(state: RunState, limits: Limits) -> bool:
    """At this pace the windows would run out before the turns, which is worse than losing facts."""
    windows_left = limits.policy.max_continuation_windows + 1 - state.window
    turns_left = limits.policy.max_total_turns - state.turns
    pace = state.window_turns or limits.turns_per_window
    return limits.continues and windows_left * pace < turns_left


def _is_last_window(state: RunState, limits: Limits) -> bool:
    return _costs_a_window(state, limits) and state.window > limits.policy.max_continuation_windows


def _is_worth_a_checkpoint(fit: Fit, state: RunState, limits: Limits, end: int) -> bool:
    cut = fit.cut(state, limits, end)
    dropped = sum(row.weight for row in fit.view.rows if row.ref < cut)
    dropped -= sum(row.weight for row in fit.view.requests if row.ref < cut)
    return not state.is_compacted and dropped > fit.record_weight(state, limits) + _HEADINGS_WEIGHT


def _mask(
    view: View, unread_from: int, excess: float, *, keeps_facts: bool
) -> tuple[Masked | None, int]:
    """Mask oldest first, and in one batch, because every change spoils the provider's cache."""
    freed, before = 0, 0
    for row in sorted(view.rows, key=attrgetter("ref")):
        if row.ref >= unread_from or (freed and freed >= excess):
            break
        if weight := row.maskable_weight(keeps_facts):
            freed, before = freed + weight, row.ref + 1
    return (Masked(before, keeps_facts) if freed else None), freed


def _clip(results: list[Row], allowed_weight: float) -> Clipped | None:
    """The longest even cap that brings `results` within `allowed_weight`."""
    texts = [
        r.shown.result.text for r in results if isinstance(r.shown, ToolMessage) and not r.is_masked
    ]
    excess = sum(row.weight for row in results) - allowed_weight
    if excess <= 0 or not texts:
        return None
    sizes = [(len(text), text_weight(text)) for text in texts]
    chars = longest = max(length for length, _ in sizes)
    while chars > _MIN_CLIP_CHARS:
        chars = max(chars * 9 // 10, _MIN_CLIP_CHARS)
        if sum(w * (1 - chars / length) for length, w in sizes if length > chars) >= excess:
            break
    return Clipped(chars) if chars < longest else None
