"""Limits on tokens and money that hold however many runs share them."""

import asyncio
import threading
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal, InvalidOperation

from andy_engine.journal.stop_reason import StopReason
from andy_engine.journal.usage import NO_USAGE, Usage
from andy_engine.llm.provider import LlmProvider, ModelProfile
from andy_engine.policies.continuation import require_count


class BudgetExceededError(Exception):
    def __init__(self, reason: StopReason) -> None:
        self.reason = reason


class Budget:
    """Each request reserves its worst case first, and settles for what it really used.

    With no limits, a Budget is only a ledger. It is safe to share between threads.
    """

    def __init__(
        self, *, max_total_tokens: int | None = None, max_cost: Decimal | str | float | None = None
    ) -> None:
        if max_total_tokens is not None:
            require_count("max_total_tokens", max_total_tokens, 0)
        self.max_total_tokens = max_total_tokens
        self.max_cost = None if max_cost is None else _dollars(max_cost)
        self._ledger = Ledger(self)

    @property
    def usage(self) -> Usage:
        return self._ledger.usage

    @property
    def by_model(self) -> dict[str, Usage]:
        return self._ledger.by_model.copy()

    @property
    def by_agent(self) -> dict[str, Usage]:
        """By an agent's name, or by its id if it has none."""
        return self._ledger.by_agent.copy()


class Ledger:
    """What has been spent and reserved under one Budget."""

    def __init__(self, limits: Budget) -> None:
        self.limits = limits
        self.usage = NO_USAGE
        self.by_model: dict[str, Usage] = {}
        self.by_agent: dict[str, Usage] = {}
        self._reserved_tokens = 0
        self._reserved_cost = Decimal(0)
        self._waiters: dict[asyncio.Future[None], None] = {}  # woken in order
        self._lock = threading.Lock()

    def passed_by(self, tokens: int, cost: Decimal | None) -> StopReason | None:
        """The limit that spending this much more would pass."""
        spent, limit = self.usage, self.limits.max_total_tokens
        if limit is not None and spent.total_tokens + tokens > limit:
            return StopReason.TOKEN_BUDGET_EXCEEDED
        if self.limits.max_cost is not None and (
            cost is None or spent.cost is None or spent.cost + cost > self.limits.max_cost
        ):
            return StopReason.COST_BUDGET_EXCEEDED
        return None

    def count_at_least(self, known: Usage) -> None:
        with self._lock:
            self.usage = max(self.usage, known, key=lambda usage: usage.total_tokens)

    async def reserve(self, worst: Usage) -> None:
        """Waits while only other reservations are in the way."""
        while True:
            with self._lock:
                if reason := self.passed_by(worst.total_tokens, worst.cost):
                    raise BudgetExceededError(reason)
                tokens = self._reserved_tokens + worst.total_tokens
                cost = self._reserved_cost + (worst.cost or 0)
                if not self.passed_by(tokens, cost):
                    self._reserved_tokens, self._reserved_cost = tokens, cost
                    return
                self._waiters[waiter := asyncio.get_running_loop().create_future()] = None
            try:
                await waiter
            finally:
                self._waiters.pop(waiter, None)

    def settle(self, worst: Usage, used: Usage | None, model: str, agent: str) -> None:
        with self._lock:
            self._reserved_tokens -= worst.total_tokens
            self._reserved_cost -= worst.cost or 0
            if used is not None:
                self.usage += used
                self.by_model[model] = self.by_model.get(model, NO_USAGE) + used
                self.by_agent[agent] = self.by_agent.get(agent, NO_USAGE) + used
            waiters = self._waiters.copy()
        for waiter in waiters:
            with suppress(RuntimeError):  # its loop has closed
                waiter.get_loop().call_soon_threadsafe(_wake, waiter)


def ledgers_of(*budgets: Budget | None) -> tuple[Ledger, ...]:
    return tuple([budget._ledger for budget in budgets if budget is not None])


def enforceable(budget: Budget | None, providers: Iterable[LlmProvider | None]) -> Budget | None:
    if not isinstance(budget, Budget | None):
        raise TypeError("budget must be a Budget, such as Budget(max_total_tokens=100_000).")
    for provider in providers if budget is not None and budget.max_cost is not None else ():
        if provider is not None and provider.profile.prices is None:
            raise ValueError(
                f"max_cost cannot be enforced: the price of {provider.profile.name!r} is "
                "unknown. Set `prices` in the model's settings, or limit max_total_tokens."
            )
    return budget


def worst_case(profile: ModelProfile, input_tokens: int, output_tokens: int) -> Usage:
    plain = Usage(input_tokens, output_tokens)
    written = Usage(input_tokens, output_tokens, cache_write_tokens=input_tokens)
    cost = None if profile.prices is None else max(map(profile.prices.cost, (plain, written)))
    return Usage(input_tokens, output_tokens, cost=cost, estimated=True)


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)


def _dollars(amount: Decimal | str | float) -> Decimal:
    with suppress(InvalidOperation):
        if (exact := Decimal(str(amount))).is_finite() and exact >= 0:
            return exact
    raise ValueError(f"max_cost must be an amount of US dollars such as '2.50', not {amount!r}.")
