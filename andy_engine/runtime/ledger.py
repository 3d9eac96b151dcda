"""What has been spent and reserved under a budget."""

import asyncio
import threading
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import suppress
from copy import copy
from decimal import Decimal
from functools import partial
from typing import NamedTuple

from andy_engine.journal.stop_reason import StopReason
from andy_engine.journal.usage import NO_USAGE, Usage

Settle = Callable[[Usage | None, str, str], None]
"""Ends a reservation. It takes what was used, if anything, and the model and agent that used it."""


class BudgetExceededError(Exception):
    def __init__(self, reason: StopReason) -> None:
        self.reason = reason


class Cap(NamedTuple):
    tokens: int | None
    cost: Decimal | None

    def passed_by(self, spent: Usage, tokens: int, cost: Decimal | None) -> StopReason | None:
        """The limit that spending this much more would pass."""
        if self.tokens is not None and spent.total_tokens + tokens > self.tokens:
            return StopReason.TOKEN_BUDGET_EXCEEDED
        if self.cost is not None and (
            cost is None or spent.cost is None or spent.cost + cost > self.cost
        ):
            return StopReason.COST_BUDGET_EXCEEDED
        return None

    def after(self, spent: Usage) -> "Cap":
        """The same allowance, on top of what has been `spent`."""
        return Cap(
            None if self.tokens is None else self.tokens + spent.total_tokens,
            None if self.cost is None else self.cost + (spent.cost or 0),
        )

    def within(self, other: "Cap") -> "Cap":
        tokens = (cap.tokens for cap in (self, other) if cap.tokens is not None)
        costs = (cap.cost for cap in (self, other) if cap.cost is not None)
        return Cap(min(tokens, default=None), min(costs, default=None))


class Ledger(ABC):
    """The account of one budget, against which each request reserves and settles."""

    def __init__(self, cap: Cap, account: Hashable = None) -> None:
        self.cap = cap
        self.account = account
        """Ledgers with the same one count the same spending."""
        self.usage = NO_USAGE
        """The spending as this process last saw it."""

    def passed_by(self, worst: Usage) -> StopReason | None:
        return self.cap.passed_by(self.usage, worst.total_tokens, worst.cost)

    @abstractmethod
    async def reserve(self, worst: Usage) -> Settle:
        """Waits while only other reservations are in the way. Raises BudgetExceededError."""

    async def flush(self) -> None:  # noqa: B027
        """Wait until what has been settled is stored."""


def joined(*ledgers: Ledger) -> tuple[Ledger, ...]:
    """One for each account, or a request would be charged twice. The lowest limits hold."""
    found: dict[Hashable, Ledger] = {}
    for ledger in ledgers:
        first = found.setdefault(ledger.account or ledger, ledger)
        if (cap := first.cap.within(ledger.cap)) != first.cap:
            found[ledger.account] = stricter = copy(first)
            stricter.cap = cap
    # Always reserved in the same order, so that two runs cannot each hold what the other awaits.
    return tuple(sorted(found.values(), key=lambda ledger: str(ledger.account or id(ledger))))


class _Waiter:
    def __init__(self, worst: Usage) -> None:
        self.worst = worst
        self.future: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.is_granted = False


class LocalLedger(Ledger):
    """A ledger in memory. Room that comes free goes to waiters in order, so none wakes in vain."""

    def __init__(self, cap: Cap) -> None:
        super().__init__(cap)
        self.by_model: dict[str, Usage] = {}
        self.by_agent: dict[str, Usage] = {}
        self._reserved_tokens = 0
        self._reserved_cost = Decimal(0)
        self._waiters: OrderedDict[_Waiter, None] = OrderedDict()
        self._lock = threading.Lock()

    async def reserve(self, worst: Usage) -> Settle:
        with self._lock:
            if reason := self.passed_by(worst):
                raise BudgetExceededError(reason)
            if self._take(worst):
                return partial(self._settle, worst)
            self._waiters[waiter := _Waiter(worst)] = None
        try:
            await waiter.future
        except BaseException:
            with self._lock:
                self._waiters.pop(waiter, None)
            self._settle(worst if waiter.is_granted else NO_USAGE, None, "", "")
            raise
        return partial(self._settle, worst) if waiter.is_granted else await self.reserve(worst)

    def count(self, used: Usage, model: str, agent: str) -> None:
        with self._lock:
            self.usage += used
            self.by_model[model] = self.by_model.get(model, NO_USAGE) + used
            self.by_agent[agent] = self.by_agent.get(agent, NO_USAGE) + used

    def _take(self, worst: Usage) -> bool:
        tokens = self._reserved_tokens + worst.total_tokens
        cost = self._reserved_cost + (worst.cost or 0)
        if self.cap.passed_by(self.usage, tokens, cost):
            return False
        self._reserved_tokens, self._reserved_cost = tokens, cost
        return True

    def _settle(self, worst: Usage, used: Usage | None, model: str, agent: str) -> None:
        if used is not None:
            self.count(used, model, agent)
        with self._lock:
            self._reserved_tokens -= worst.total_tokens
            self._reserved_cost -= worst.cost or 0
            while (waiter := next(iter(self._waiters), None)) is not None:
                loop = waiter.future.get_loop()
                if not (loop.is_closed() or self.passed_by(waiter.worst)):
                    waiter.is_granted = self._take(waiter.worst)
                    if not waiter.is_granted:
                        return
                del self._waiters[waiter]
                with suppress(RuntimeError):  # its loop has closed
                    loop.call_soon_threadsafe(_wake, waiter.future)


def _wake(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)
