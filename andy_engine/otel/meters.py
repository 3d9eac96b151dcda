"""The conventions' metrics."""

from collections.abc import Mapping, Sequence

from opentelemetry.metrics import Histogram, Meter

from andy_engine.journal.usage import NO_USAGE, Usage

_SECONDS = [0.01 * 2**n for n in range(14)]
_UP_TO_A_DAY = [0.1 * 2**n for n in range(21)]
_TOKENS = [4**n for n in range(14)]
_INFERENCE = "gen_ai.client.inference"


def token_counts(usage: Usage) -> dict[str, int]:
    """By how the names of their attributes and their counters end."""
    return {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "cache_read.input_tokens": usage.cache_read_tokens,
        "cache_write.input_tokens": usage.cache_write_tokens,
        "reasoning.output_tokens": usage.reasoning_tokens,
    }


class Meters:
    def __init__(self, meter: Meter) -> None:
        def histogram(name: str, unit: str, buckets: Sequence[float]) -> Histogram:
            return meter.create_histogram(name, unit, explicit_bucket_boundaries_advisory=buckets)

        self.runs = histogram("gen_ai.invoke_agent.duration", "s", _UP_TO_A_DAY)
        self.tools = histogram("gen_ai.execute_tool.duration", "s", _SECONDS)
        self._requests = histogram(f"{_INFERENCE}.duration", "s", _SECONDS)
        self._inputs = histogram(f"{_INFERENCE}.operation.input_tokens", "{token}", _TOKENS)
        self._outputs = histogram(f"{_INFERENCE}.operation.output_tokens", "{token}", _TOKENS)
        self._totals = {
            name: meter.create_counter(f"{_INFERENCE}.usage.{name}", "{token}")
            for name in token_counts(NO_USAGE)
        }
        # The conventions have replaced these two, but hosts' dashboards read them.
        self._old_requests = histogram("gen_ai.client.operation.duration", "s", _SECONDS)
        self._old_tokens = histogram("gen_ai.client.token.usage", "{token}", _TOKENS)

    def record_request(
        self, labels: Mapping[str, str], error: str | None, seconds: float, usage: Usage | None
    ) -> None:
        """Only tokens that the provider reported are counted."""
        reported = None if usage is None or usage.estimated else usage
        outcome = with_error(labels, error)
        self._requests.record(seconds, outcome)
        self._old_requests.record(seconds, outcome)
        self._inputs.record(reported.input_tokens if reported else 0, outcome)
        self._outputs.record(reported.output_tokens if reported else 0, outcome)
        if reported is None:
            return
        self._old_tokens.record(reported.input_tokens, {**labels, "gen_ai.token.type": "input"})
        self._old_tokens.record(reported.output_tokens, {**labels, "gen_ai.token.type": "output"})
        any_modality = {**labels, "gen_ai.token.modality": "unknown"}
        for name, count in token_counts(reported).items():
            if count > 0:
                self._totals[name].add(count, labels if "reasoning" in name else any_modality)


def with_error(labels: Mapping[str, str], error: str | None) -> Mapping[str, str]:
    return labels if error is None else {**labels, "error.type": error}
