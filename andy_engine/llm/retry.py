"""The only retry layer."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from andy_engine.llm.errors import ProviderError
from andy_tools.clock import Clock
from andy_tools.frozen import frozen

if TYPE_CHECKING:
    from tenacity import RetryCallState

T = TypeVar("T")


@frozen
class RetryPolicy:
    max_retries: int = 3
    base_delay: float = 1.0
    max_delay: float = 60.0
    """Caps the backoff. A provider that asks for a longer wait counts as down."""


async def with_retries(
    attempt: Callable[[], Awaitable[T]],
    policy: RetryPolicy,
    clock: Clock,
    time_left: Callable[[], float],
    on_retry: Callable[[ProviderError, float], None],
) -> T:
    """Call `attempt` until it succeeds, fails for good, or the next wait would be too long."""
    try:
        return await attempt()
    except ProviderError as error:
        failure = error
    return await _retry(failure, attempt, policy, clock, time_left, on_retry)


async def _retry(
    first_failure: ProviderError,
    attempt: Callable[[], Awaitable[T]],
    policy: RetryPolicy,
    clock: Clock,
    time_left: Callable[[], float],
    on_retry: Callable[[ProviderError, float], None],
) -> T:
    """Setting tenacity up costs a tenth of a turn, so it starts from the first failure."""
    import tenacity

    unseen = [first_failure]
    backoff = tenacity.wait_exponential(multiplier=policy.base_delay, max=policy.max_delay)
    jitter = tenacity.wait_random(0.75, 1)

    async def next_attempt() -> T:
        if unseen:
            raise unseen.pop()
        return await attempt()

    def wait(state: "RetryCallState") -> float:
        asked = _error_of(state).retry_after
        return backoff(state) * jitter(state) if asked is None else asked

    def should_stop(state: "RetryCallState") -> bool:
        too_long = state.upcoming_sleep > policy.max_delay or state.upcoming_sleep >= time_left()
        return too_long or state.attempt_number > policy.max_retries

    retrying = tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception(
            lambda error: isinstance(error, ProviderError) and error.kind == "transient"
        ),
        wait=wait,
        stop=should_stop,
        sleep=clock.sleep,
        before_sleep=lambda state: on_retry(_error_of(state), state.upcoming_sleep),
        reraise=True,
    )
    return await retrying(next_attempt)


def _error_of(state: "RetryCallState") -> ProviderError:
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, ProviderError)
    return error
