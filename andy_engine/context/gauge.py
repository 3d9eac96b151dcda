"""From weight to tokens, calibrated against what each model's provider reports."""

import math
from collections import defaultdict
from dataclasses import dataclass

from andy_engine.journal.entries import (
    Checkpoint,
    Cleared,
    Clipped,
    Entry,
    Filtered,
    ImagesWithheld,
    Masked,
    Overflowed,
    RunEnded,
    Spent,
)
from andy_engine.journal.stop_reason import StopReason

WORST_TOKENS_PER_WEIGHT = 2.5
_LOWEST_RATIO = 0.5  # some servers report only the part of the input that missed their cache
_HIGHEST_SCALE = 3.0


@dataclass(slots=True)
class Gauge:
    """The part of a request that the provider has counted is known; only the rest is estimated."""

    counted_weight: int = 0
    counted_tokens: int = 0
    scale: float = 1.0
    stated_window: float = math.inf
    guessed_window: float = math.inf
    guess_was_needed: bool = False

    def calibrate(self, weight: int, tokens: int) -> None:
        if weight > 0 and tokens > 0:
            self.counted_weight = weight
            self.counted_tokens = max(tokens, int(weight * _LOWEST_RATIO))
            self.scale = min(max(tokens / weight, 1.0), _HIGHEST_SCALE)

    def window(self, configured: int) -> int:
        return int(min(configured, self.stated_window, self.guessed_window))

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
                self.by_model[entry.model].calibrate(entry.weight, entry.usage.input_tokens)
            case Overflowed():
                gauge = self.by_model[entry.model]
                gauge.calibrate(entry.weight, entry.input_tokens or 0)
                if entry.is_stated:
                    gauge.stated_window = entry.window
                else:
                    gauge.guessed_window, gauge.guess_was_needed = entry.window, False
            case Masked() | Clipped() | Checkpoint() | ImagesWithheld() | Filtered() | Cleared():
                for gauge in self.by_model.values():
                    gauge.counted_weight = gauge.counted_tokens = 0
                    gauge.guess_was_needed = True
            case RunEnded():
                # A guess that freed nothing, or led nowhere, must not cripple later runs.
                for gauge in self.by_model.values():
                    if (
                        not gauge.guess_was_needed
                        or entry.stop_reason is StopReason.CONTEXT_OVERFLOW
                    ):
                        gauge.guessed_window = math.inf
