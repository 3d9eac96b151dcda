"""The one way to pay: reserve the worst case, then settle for what was used."""

from collections.abc import Callable

from andy_engine.journal.entries import Reserved, Spent
from andy_engine.journal.identity import new_id
from andy_engine.journal.usage import NO_USAGE, Usage
from andy_engine.runtime.budget import Budget, with_budget
from andy_engine.runtime.ledger import BudgetExceededError, Settle
from andy_engine.runtime.run import Run


class Charge:
    """For one request or job. It falls on `run`, if there is one, and on `budget`."""

    def __init__(self, run: Run | None, payer: str, budget: Budget | None = None) -> None:
        self.run = run
        self.ledgers = () if run is None else run.ledgers
        if budget is not None:
            books = None if run is None else run.setup.wiring.books
            self.ledgers = with_budget(self.ledgers, budget, books)
        self._payer = payer
        self._holding: list[Settle] = []
        self._key: str | None = None

    async def reserve(
        self, model: str, worst: Usage, on_reserved: Callable[[], None] | None = None
    ) -> None:
        """Returns once a crash could no longer lose the cost. Call `settle` even if it raises."""
        self._model, run = model, self.run
        for ledger in self.ledgers:
            try:
                self._holding.append(await ledger.reserve(worst))
            except BudgetExceededError as shortfall:
                if run is not None and ledger in run.ledgers:
                    run.shortfall = shortfall
                raise
        if on_reserved is not None:
            on_reserved()
        if run is not None:
            if worst is not NO_USAGE and not run.has_ended:
                self._key = new_id()
                run.record(Reserved(self._key, model, worst))
            await run.commit()

    def settle(
        self, used: Usage | None, weight: int = 0, seconds: float | None = None, purpose: str = ""
    ) -> None:
        for settle in self._holding:
            settle(used, self._model, self._payer)
        if self.run is not None and not self.run.has_ended and (used or self._key):
            self.run.record(
                Spent(self._model, used or NO_USAGE, weight, self._key, seconds, purpose)
            )
