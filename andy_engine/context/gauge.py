"""From weight to tokens, calibrated against what each model's provider reports."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from andy_engine.journal.entries import (
    Checkpoint,
    Cleared,
    Clipped,
    Entry,
    Filtered,
    ImagesHidden,
    ImagesWithheld,
    InputCut,
    Masked,
    Overflowed,
    ReasoningWithheld,
    RunEnded,
    Spent,
)
from andy_engine.journal.stop_reason import StopReason

WORST_TOKENS_PER_WEIGHT = 2.5
_LOWEST_RATIO = 0.5  # some servers report only the part of the input that missed their cache
_HIGHEST_SCALE = 3.0
_SMALLEST_WINDOW = 1000
_SHRINKING = (
    Masked,
    Clipped,
    Checkpoint,
    ImagesHidden,
    ImagesWithheld,
    ReasoningWithheld,
    Filtered,
    Cleared,
)


@dataclass(slots=True)
class Gauge:
    """The part of a request that the provider has counted is known; only the rest is estimated."""

    counted_weight: int = 0
    counted_tokens: int = 0
    scale: float = 1.0
    stated_window: float = math.inf
    guessed_window: float = math.inf
    guess_was_needed: bool = False
    cut: InputCut | None = None
    suspected_window: int | None = None
    plateau: list[tuple[int, int]] = field(default_factory=list)
    """The weight and count of the requests since the count last rose."""

    def watch_for_cuts(self, weight: int, tokens: int) -> None:
        """Requests that grow while their count stands still are being cut."""
        if not self.plateau or not 0.9 * self.plateau[0][1] <= tokens <= self.plateau[0][1]:
            self.plateau = [(weight, tokens)]
            return
        (first_weight, window), last_weight = self.plateau[0], self.plateau[-1][0]
        self.plateau[2:] = [(weight, tokens)]
        # A server that counts only what missed its cache also repeats itself, but its count
        # is about the size of what was added, and is no round number.
        is_only_the_news = tokens < 3 * (weight - last_weight) and 2 < window % 512 < 510
        is_far_short = weight - first_weight > window / 2 and tokens < 0.65 * weight
        is_long_enough = len(self.plateau) > 2 and window >= _SMALLEST_WINDOW
        if is_long_enough and is_far_short and not is_only_the_news:
            self.suspected_window = window

    def calibrate(self, weight: int, tokens: int) -> None:
        if weight > 0 and tokens > 0:
            self.counted_weight = weight
            self.counted_tokens = max(tokens, int(weight * _LOWEST_RATIO))
            self.scale = min(max(tokens / weight, 1.0), _HIGHEST_SCALE)

    def window(self, configured: int) -> int:
        cut = self.cut.window if self.cut and self.cut.configured == configured else math.inf
        return int(min(configured, cut, self.stated_window, self.guessed_window))

    def tokens(self, weight: int) -> int:
        return self._extend(weight, self.scale)

    def worst_tokens(self, weight: int) -> int:
        return self._extend(weight, max(WORST_TOKENS_PER_WEIGHT, 1.25 * self.scale))

    def weight_within(self, tokens: float) -> int:
        """How much weight that the provider has not counted fits in `tokens`."""
        return int(tokens / self.scale)

    def _extend(self, weight: int, scale: float) -> int:
        if weight < self.counted_weight:
            return math.ceil(weight * scale)
        return self.counted_tokens + math.ceil((weight - self.counted_weight) * scale)


class Gauges:
    """A fold with a gauge for each model, since each counts in its own way."""

    def __init__(self) -> None:
        self.by_model: defaultdict[str, Gauge] = defaultdict(Gauge)

    def apply(self, entry: Entry) -> None:
        match entry:
            case Spent():
                gauge = self.by_model[entry.model]
                gauge.calibrate(entry.weight, entry.usage.input_tokens)
                if entry.weight:
                    gauge.watch_for_cuts(entry.weight, entry.usage.input_tokens)
            case InputCut():
                gauge = self.by_model[entry.model]
                gauge.cut, gauge.suspected_window, gauge.plateau = entry, None, []
            case Overflowed():
                gauge = self.by_model[entry.model]
                gauge.calibrate(entry.weight, entry.input_tokens or 0)
                if entry.is_stated:
                    gauge.stated_window = entry.window
                else:
                    gauge.guessed_window, gauge.guess_was_needed = entry.window, False
            case _ if isinstance(entry, _SHRINKING):
                for gauge in self.by_model.values():
                    gauge.counted_weight = gauge.counted_tokens = 0
                    gauge.guess_was_needed, gauge.plateau = True, []
            case RunEnded():
                # A guess that freed nothing, or led nowhere, must not cripple later runs.
                for gauge in self.by_model.values():
                    if (
                        not gauge.guess_was_needed
                        or entry.stop_reason is StopReason.CONTEXT_OVERFLOW
                    ):
                        gauge.guessed_window = math.inf
