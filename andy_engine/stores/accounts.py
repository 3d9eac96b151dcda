"""The statements behind stored budgets. Each first locks its account's row."""

import math
from dataclasses import replace
from decimal import Decimal

import sqlalchemy as sa
from pydantic_core import from_json, to_json

from andy_engine.journal.usage import NO_USAGE, Usage
from andy_engine.runtime.ledger import Cap
from andy_engine.stores.owners import is_dead, this_process
from andy_engine.stores.records import Account
from andy_engine.stores.schema import budgets, insert_if_new, reservations

_KEEP_CHARGED_SECONDS = 86_400  # in case its process was only frozen, and settles after all
_NANO = 10**9
_WORST = reservations.c.input_tokens, reservations.c.output_tokens, reservations.c.nanodollars


class Accounts:
    """One transaction. It may be tried again, so each method is repeatable."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection, self._execute = connection, connection.execute

    def reserve(
        self,
        account: Account,
        id: str,
        worst: Usage,
        cap: Cap,
        floor: Usage,
        lease: tuple[float, float],
    ) -> tuple[Usage, bool]:
        """What has been spent, which is at least `floor`, and whether `worst` is now reserved."""
        (now, until), stored = lease, self._locked(account)
        spent, held = self._charge_the_dead(account, stored, now)
        spent = max(spent, floor, key=lambda usage: usage.total_tokens)
        if spent != stored:
            self._store(account, spent)
        if self._execute(sa.select(reservations.c.id).filter_by(id=id)).first():
            return spent, True
        tokens, cost = held.total_tokens + worst.total_tokens, (held.cost or 0) + (worst.cost or 0)
        if has_room := not cap.passed_by(
            spent, tokens, None if worst.cost is None else Decimal(cost)
        ):
            row = {
                "id": id,
                "input_tokens": worst.input_tokens,
                "output_tokens": worst.output_tokens,
                "nanodollars": None if worst.cost is None else math.ceil(worst.cost * _NANO),
                "process": this_process(),
                "lease_until": until,
            }
            self._execute(reservations.insert(), account._asdict() | row)
        return spent, has_room

    def settle(self, account: Account, id: str, used: Usage | None) -> None:
        if (spent := self._spent(account)) is None:
            return
        removal = reservations.delete().where(reservations.c.id == id)
        if (
            row := self._execute(removal.returning(reservations.c.is_charged, *_WORST)).first()
        ) is not None:
            spent = _less(spent, _worst(*row[1:])) if row.is_charged else spent
            self._store(account, spent + _priced(used or NO_USAGE))

    def renew(self, id: str, until: float) -> None:
        self._execute(
            reservations.update().where(reservations.c.id == id).values(lease_until=until)
        )

    def standing(self, account: Account, now: float) -> tuple[Usage, Usage]:
        """What is spent, and what is reserved."""
        if (stored := self._spent(account)) is None:
            return NO_USAGE, NO_USAGE
        spent, held = self._charge_the_dead(account, stored, now)
        if spent != stored:
            self._store(account, spent)
        return spent, held

    def _charge_the_dead(self, account: Account, spent: Usage, now: float) -> tuple[Usage, Usage]:
        """Nobody knows what a dead process's request used, so its reservation stands."""
        own, held = _is(account, reservations), NO_USAGE
        is_open, has_lapsed = ~reservations.c.is_charged, reservations.c.lease_until < now
        totals = sa.select(
            reservations.c.process,
            sa.func.min(reservations.c.lease_until),
            *map(sa.func.sum, _WORST),
        )
        for process, until, *worst in self._execute(
            totals.where(*own, is_open).group_by(reservations.c.process)
        ).all():
            held += _worst(*worst)
            if (has_died := is_dead(process)) or until < now:
                lost = reservations.update().where(
                    *own, is_open, sa.true() if has_died else has_lapsed
                )
                charging = (
                    lost.filter_by(process=process).values(is_charged=True).returning(*_WORST)
                )
                charged = sum((_worst(*row) for row in self._execute(charging)), NO_USAGE)
                spent, held = spent + charged, _less(held, charged)
                is_old = reservations.c.lease_until < now - _KEEP_CHARGED_SECONDS
                self._execute(reservations.delete().where(*own, ~is_open, is_old))
        return spent, held

    def _locked(self, account: Account) -> Usage:
        while (spent := self._spent(account)) is None:
            row = {**account._asdict(), "spent": _encode(NO_USAGE)}
            self._execute(insert_if_new(self._connection, budgets), row)
        return spent

    def _spent(self, account: Account) -> Usage | None:
        query = sa.select(budgets.c.spent).where(*_is(account, budgets)).with_for_update()
        found = self._execute(query).scalar()
        return None if found is None else _decode(found)

    def _store(self, account: Account, spent: Usage) -> None:
        self._execute(budgets.update().where(*_is(account, budgets)).values(spent=_encode(spent)))


def _is(account: Account, table: sa.Table) -> list[sa.ColumnElement[bool]]:
    return [table.c[name] == value for name, value in account._asdict().items()]


def _worst(input_tokens: int, output_tokens: int, nanodollars: int | None) -> Usage:
    cost = Decimal(nanodollars or 0) / _NANO
    return Usage(int(input_tokens), int(output_tokens), cost=cost, estimated=True)


def _priced(used: Usage) -> Usage:
    """An unpriced model runs only under no `max_cost`, and must not block a later one for good."""
    return replace(used, cost=Decimal(0), estimated=True) if used.cost is None else used


def _less(spent: Usage, part: Usage) -> Usage:
    cost = None if part.cost is None else -part.cost
    return spent + Usage(-part.input_tokens, -part.output_tokens, cost=cost)


def _encode(usage: Usage) -> str:
    return to_json(usage).decode()


def _decode(text: str) -> Usage:
    fields = from_json(text)
    return Usage(**fields | {"cost": fields["cost"] and Decimal(fields["cost"])})
