"""Limits on tokens and money that hold however many runs share them."""

from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Literal, Protocol, get_args

from andy_engine.journal.identity import checked_name
from andy_engine.journal.usage import Usage
from andy_engine.llm.provider import LlmProvider, ModelProfile
from andy_engine.policies.continuation import require_count
from andy_engine.runtime.ledger import Cap, Ledger, LocalLedger, joined

Period = Literal["day", "month"]


class Budget:
    """A limit on tokens or money, for all the runs that are given it.

        budget = Budget(max_total_tokens=500_000, max_cost="2.50")
        agent = container.agent(budget=budget)

    Each request first reserves its worst case, and then settles for what it really used. A run
    whose next request might pass the limit stops with `token_budget_exceeded` or
    `cost_budget_exceeded`. With no limits, a budget only counts. Threads may share one.

    Args:
        max_total_tokens: The most input and output tokens together.
        max_cost: The most US dollars. It needs models whose prices are known.
        key: Keeps the spending in the container's store, where every budget with this key shares
            it, in any process. With no key the spending lasts as long as this object.
        period: "day" or "month", in UTC, after which the spending starts afresh. It needs a `key`.
    """

    def __init__(
        self,
        *,
        max_total_tokens: int | None = None,
        max_cost: Decimal | str | float | None = None,
        key: str | None = None,
        period: Period | None = None,
    ) -> None:
        if period not in (None, *get_args(Period)):
            raise ValueError(f"period must be 'day', 'month' or None, not {period!r}.")
        if period is not None and key is None:
            raise ValueError("A budget with a period is kept in the store, so give it a key.")
        self._ledger = LocalLedger(Cap(None, None))
        self.max_total_tokens, self.max_cost = max_total_tokens, max_cost
        self.key = None if key is None else checked_name("A budget's key", key)
        """The name under which the spending is stored, or None if it is only in memory."""
        self.period = period
        """How often the stored spending starts afresh, or None for never."""

    @property
    def max_total_tokens(self) -> int | None:
        """The limit on input and output tokens together, or None. You may assign a new one."""
        return self._ledger.cap.tokens

    @max_total_tokens.setter
    def max_total_tokens(self, tokens: int | None) -> None:
        if tokens is not None:
            require_count("max_total_tokens", tokens, 0)
        self._ledger.cap = self._ledger.cap._replace(tokens=tokens)

    @property
    def max_cost(self) -> Decimal | None:
        """The limit in US dollars, or None. You may assign a new one."""
        return self._ledger.cap.cost

    @max_cost.setter
    def max_cost(self, amount: Decimal | str | float | None) -> None:
        cost = None if amount is None else _dollars(amount)
        self._ledger.cap = self._ledger.cap._replace(cost=cost)

    @property
    def usage(self) -> Usage:
        """What was spent through this object. `container.budgets()` has the total for a key."""
        return self._ledger.usage

    @property
    def by_model(self) -> dict[str, Usage]:
        """The same spending as `usage`, by the model's name."""
        return self._ledger.by_model.copy()

    @property
    def by_agent(self) -> dict[str, Usage]:
        """The same spending as `usage`, by the agent's name, or by its id if it has none."""
        return self._ledger.by_agent.copy()


class Books(Protocol):
    """Where budgets with a key are kept."""

    def ledger(self, budget: Budget) -> Ledger: ...


def local_ledger(budget: Budget) -> LocalLedger:
    return budget._ledger


def with_budget(
    ledgers: tuple[Ledger, ...], budget: Budget | None, books: Books | None
) -> tuple[Ledger, ...]:
    if budget is None:
        return ledgers
    if budget.key is None:
        return joined(*ledgers, local_ledger(budget))
    if books is None:
        raise ValueError(
            f"The budget {budget.key!r} has a key, so it needs a store. Use it in an agent, a "
            "session or a run scope of an AndyContainer."
        )
    return joined(*ledgers, books.ledger(budget))


def enforceable(budget: Budget | None, providers: Iterable[LlmProvider | None]) -> Budget | None:
    if not isinstance(budget, Budget | None):
        raise TypeError("budget must be a Budget, such as Budget(max_total_tokens=100_000).")
    if budget is not None and budget.max_cost is not None:
        require_prices(providers)
    return budget


def require_prices(providers: Iterable[LlmProvider | None]) -> None:
    for provider in providers:
        if provider is not None and provider.profile.prices is None:
            raise ValueError(
                f"max_cost cannot be enforced: the price of {provider.profile.name!r} is "
                "unknown. Set `prices` in the model's settings, or limit max_total_tokens."
            )


def worst_case(profile: ModelProfile, input_tokens: int, output_tokens: int) -> Usage:
    plain = Usage(input_tokens, output_tokens)
    written = Usage(input_tokens, output_tokens, cache_write_tokens=input_tokens)
    cost = None if profile.prices is None else max(map(profile.prices.cost, (plain, written)))
    return Usage(input_tokens, output_tokens, cost=cost, estimated=True)


def _dollars(amount: Decimal | str | float) -> Decimal:
    with suppress(InvalidOperation):
        if (exact := Decimal(str(amount))).is_finite() and exact >= 0:
            return exact
    raise ValueError(f"max_cost must be an amount of US dollars such as '2.50', not {amount!r}.")
