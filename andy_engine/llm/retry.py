"""The only retry layer."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from andy_engine.llm.errors import ProviderError
from andy_engine.llm.provider import LlmProvider
from andy_engine.llm.throttle import Throttle, is_rate_limit
from andy_tools.support.clock import Clock
from andy_tools.support.frozen import frozen

T = TypeVar("T")


@frozen
class RetryPolicy:
    """How often, and how soon, a request that failed for a passing reason is sent again."""

    max_retries: int = 3
    """The most further attempts on one provider, before a fallback is tried."""
    base_delay: float = 1.0
    """About how many seconds pass before the first retry. Each later wait doubles."""
    max_delay: float = 60.0
    """The longest wait, in seconds. A provider that asks for a longer one counts as down."""


async def with_retries(
    attempt: Callable[[], Awaitable[T]],
    provider: LlmProvider,
    policy: RetryPolicy,
    clock: Clock,
    time_left: Callable[[], float],
    on_retry: Callable[[ProviderError, float], None],
) -> T:
    """Call `attempt` until it succeeds, fails for good, or the next wait would be too long."""
    throttle: Throttle | None = getattr(provider, "throttle", None)
    failures = 0
    while True:
        try:
            if throttle is None or throttle.refusal is None:
                return await attempt()
            return await throttle.queue(attempt, clock, min(policy.max_delay, time_left()))
        except ProviderError as error:
            if error.kind != "transient":
                raise
            failures += 1
            wait = _backoff(policy, failures) if error.retry_after is None else error.retry_after
            if throttle is not None and is_rate_limit(error):
                throttle.hold(error, wait, clock)
            if failures > policy.max_retries or wait > policy.max_delay or wait >= time_left():
                raise
            on_retry(error, wait)
        await clock.sleep(wait)


def _backoff(policy: RetryPolicy, failures: int) -> float:
    import tenacity  # most processes never need it

    state = tenacity.RetryCallState(tenacity.Retrying(), None, (), {})
    state.attempt_number = failures
    doubling = tenacity.wait_exponential(multiplier=policy.base_delay, max=policy.max_delay)
    return doubling(state) * tenacity.wait_random(0.75, 1)(state)
