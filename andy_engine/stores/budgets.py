"""Budgets that are kept in a store, and so hold across processes and restarts."""

import asyncio
import weakref
from concurrent.futures import Future
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial

from andy_engine.journal.identity import new_id
from andy_engine.journal.usage import NO_USAGE, Usage
from andy_engine.runtime.budget import Budget, local_ledger
from andy_engine.runtime.ledger import BudgetExceededError, Cap, Ledger, LocalLedger, Settle
from andy_engine.stores.records import Account
from andy_engine.stores.store import Store
from andy_tools.support.clock import Clock, Timer
from andy_tools.support.frozen import frozen
from andy_tools.support.logs import log_failure

_POLL_SECONDS = (0.02, 0.5)  # least and most, while other processes' reservations are in the way


@frozen(kw_only=True)
class Balance:
    """What has been spent under a budget, and what is left of it."""

    spent: Usage
    reserved: Usage
    """The worst case of the requests that are under way. It is not taken off what is left."""
    tokens_left: int | None
    """None if the budget has no limit on tokens."""
    cost_left: Decimal | None
    """In dollars, or None if the budget has no limit on cost."""
    resets_at: datetime | None
    """When its day or month ends, in UTC. None if it has no `period`."""


class _Line:
    """This process's requests for one account. Only the first asks the store."""

    def __init__(self) -> None:
        self.turn = asyncio.Lock()
        self.has_room = asyncio.Event()

    def wake(self, settlement: asyncio.Future[None]) -> None:
        if not settlement.cancelled() and settlement.exception() is None:
            self.has_room.set()


class Budgets:
    """Tells where budgets stand. Get it from `container.budgets()`."""

    def __init__(self, books: "Books") -> None:
        self._books = books

    async def balance(self, budget: Budget) -> Balance:
        """Return what has been spent under a budget, and what is left.

        With a `key`, that is what every process has spent in the present period. Without one, it is
        what this object has counted.
        """
        now, spent, reserved = self._books.clock.now(), budget.usage, NO_USAGE
        period, resets_at = _period(budget.period, now)
        if budget.key is not None:
            account = Account("", budget.key, period)
            spent, reserved = await self._books.store.write(
                lambda db: db.accounts.standing(account, now)
            )
        tokens, cost = budget.max_total_tokens, budget.max_cost
        return Balance(
            spent=spent,
            reserved=reserved,
            tokens_left=tokens and max(tokens - spent.total_tokens, 0),
            cost_left=cost and max(cost - (cost if spent.cost is None else spent.cost), Decimal(0)),
            resets_at=resets_at,
        )


class Books:
    """Makes the ledgers that are kept in one store."""

    def __init__(self, store: Store, clock: Clock, lease: float) -> None:
        self.store, self.clock, self.lease = store, clock, lease
        self._lines: weakref.WeakValueDictionary[object, _Line] = weakref.WeakValueDictionary()

    def ledger(self, budget: Budget) -> Ledger:
        account, own = Account("", budget.key or "", budget.period or ""), local_ledger(budget)
        return StoredLedger(self, own.cap, account, tally=own)

    def line(self, account: Account) -> _Line:
        return self._lines.setdefault((asyncio.get_running_loop(), account), _Line())


class StoredLedger(Ledger):
    def __init__(
        self,
        books: Books,
        cap: Cap,
        account: Account,
        *,
        floor: Usage = NO_USAGE,
        tally: LocalLedger | None = None,
    ) -> None:
        """`floor` is known from elsewhere to have been spent. `tally` also counts what is used."""
        super().__init__(cap, account)
        self._books, self._account, self._tally = books, account, tally
        self.usage = self._floor = floor
        self._writes: set[Future[None]] = set()
        self._renewals: dict[str, Timer] = {}

    async def reserve(self, worst: Usage) -> Settle:
        line, (pause, longest) = self._books.line(self._account), _POLL_SECONDS
        async with line.turn:
            while True:
                line.has_room.clear()
                if (held := await self._try(worst)) is not None:
                    return partial(self._settle, *held)
                if reason := self.passed_by(worst):
                    raise BudgetExceededError(reason)
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause := min(2 * pause, longest)):
                        await line.has_room.wait()

    async def flush(self) -> None:
        if writes := [asyncio.wrap_future(write) for write in self._writes.copy()]:
            await asyncio.shield(asyncio.gather(*writes, return_exceptions=True))

    async def _try(self, worst: Usage) -> tuple[Account, str] | None:
        books, id, account = self._books, new_id(), self._account
        lease = (now := books.clock.now()), now + books.lease
        if account.key:
            account = account._replace(period=_period(account.period, now)[0])
        write = books.store.write_later(
            lambda db: db.accounts.reserve(account, id, worst, self.cap, self._floor, lease)
        )
        try:
            self.usage, is_reserved = await asyncio.wrap_future(write)
        except asyncio.CancelledError:  # the write may be under way, and must then be undone
            write.add_done_callback(lambda _: self._write_settlement(account, id, None))
            raise
        if not is_reserved:
            return None
        self._keep_alive(id)
        return account, id

    def _keep_alive(self, id: str) -> None:
        books = self._books

        def renew() -> None:
            until = books.clock.now() + books.lease
            books.store.write_later(lambda db: db.accounts.renew(id, until))
            self._keep_alive(id)

        self._renewals[id] = books.clock.call_later(books.lease / 3, renew)

    def _settle(
        self, account: Account, id: str, used: Usage | None, model: str, agent: str
    ) -> None:
        self._renewals.pop(id).cancel()
        if used is not None:
            self.usage += used
            if self._tally is not None:
                self._tally.count(used, model, agent)
        line = self._books.line(self._account)
        asyncio.wrap_future(self._write_settlement(account, id, used)).add_done_callback(line.wake)

    def _write_settlement(self, account: Account, id: str, used: Usage | None) -> Future[None]:
        write = self._books.store.write_later(lambda db: db.accounts.settle(account, id, used))
        self._writes.add(write)
        write.add_done_callback(self._note_written)
        return write

    def _note_written(self, write: Future[None]) -> None:
        self._writes.discard(write)
        if (error := write.exception()) is not None:  # its lease runs out, and its worst stands
            log_failure("budget_not_settled", error)


def _period(period: str | None, now: float) -> tuple[str, datetime | None]:
    """Its name in the store, and when it ends."""
    day = datetime.fromtimestamp(now, UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    if period == "day":
        return f"{day:%Y-%m-%d}", day + timedelta(1)
    if period == "month":
        return f"{day:%Y-%m}", (day.replace(day=1) + timedelta(31)).replace(day=1)
    return "", None
