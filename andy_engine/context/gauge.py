"""From weight to tokens, calibrated against what the provider reports. A fold."""

import math

from andy_engine.journal.entries import (
    Checkpoint,
    Clipped,
    Entry,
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


class Gauge:
    """The part of a request that the provider has counted is known; only the rest is estimated."""

    def __init__(self) -> None:
        self._counted_weight = 0
        self._counted_tokens = 0
        self._scale = 1.0
        self._learned: dict[str, Overflowed] = {}

    def apply(self, entry: Entry) -> None:
        if isinstance(entry, Spent):
            self.calibrate(entry.weight, entry.usage.input_tokens)
        elif isinstance(entry, (Masked, Clipped, Checkpoint, ImagesWithheld)):
            self._counted_weight = self._counted_tokens = 0
        elif isinstance(entry, Overflowed):
            self._learned[entry.model] = entry
            self.calibrate(entry.weight, entry.input_tokens or 0)
        elif isinstance(entry, RunEnded) and entry.stop_reason is StopReason.CONTEXT_OVERFLOW:
            # Guesses that never led to an accepted request must not cripple the next run.
            self._learned = {name: e for name, e in self._learned.items() if e.is_stated}

    def calibrate(self, weight: int, tokens: int) -> None:
        if weight > 0 and tokens > 0:
            self._counted_weight = weight
            self._counted_tokens = max(tokens, int(weight * _LOWEST_RATIO))
            self._scale = min(max(tokens / weight, 1.0), _HIGHEST_SCALE)

    def window(self, model: str, configured: int) -> int:
        learned = self._learned.get(model)
        return configured if learned is None else min(configured, learned.window)

    def tokens(self, weight: int) -> int:
        return self._extend(weight, self._scale)

    def worst_tokens(self, weight: int) -> int:
        return self._extend(weight, max(WORST_TOKENS_PER_WEIGHT, 1.25 * self._scale))

    def weight_within(self, tokens: float) -> int:
        """How much weight that the provider has not counted fits in `tokens`."""
        return int(tokens / self._scale)

    def _extend(self, weight: int, scale: float) -> int:
        if weight < self._counted_weight:
            return math.ceil(weight * scale)
        return self._counted_tokens + math.ceil((weight - self._counted_weight) * scale)
