"""The statements behind stored budgets. Each first locks its account's row."""

import math
from dataclasses import replace
from decimal import Decimal

from pydantic_core import from_json, to_json

from andy_engine.journal.usage import NO_USAGE, Usage
from andy_engine.runtime.ledger import Cap
from andy_engine.stores.owners import is_dead, this_process
from andy_engine.stores.records import Account
from andy_engine.stores.sql import Sql, marks

_KEEP_CHARGED_SECONDS = 86_400  # in case its process was only frozen, and settles after all
_NANO = 10**9
_WORST = "input_tokens, output_tokens, nanodollars"
_OWN = "session_id = ? AND key = ? AND period = ?"


class Accounts:
    """One transaction. It may be tried again, so each method is repeatable."""

    def __init__(self, sql: Sql) -> None:
        self._sql = sql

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
        if self._sql.one("SELECT 1 FROM andy_reservations WHERE id = ?", id):
            return spent, True
        tokens, cost = held.total_tokens + worst.total_tokens, (held.cost or 0) + (worst.cost or 0)
        if has_room := not cap.passed_by(
            spent, tokens, None if worst.cost is None else Decimal(cost)
        ):
            nano = None if worst.cost is None else math.ceil(worst.cost * _NANO)
            row = id, *account, worst.input_tokens, worst.output_tokens, nano, this_process(), until
            self._sql.run(f"INSERT INTO andy_reservations VALUES ({marks(row)}, FALSE)", *row)
        return spent, has_room

    def settle(self, account: Account, id: str, used: Usage | None) -> None:
        if (spent := self._spent(account)) is None:
            return
        removal = f"DELETE FROM andy_reservations WHERE id = ? RETURNING is_charged, {_WORST}"
        if (row := self._sql.one(removal, id)) is not None:
            spent = _less(spent, _worst(*row[1:])) if row[0] else spent
            self._store(account, spent + _priced(used or NO_USAGE))

    def renew(self, id: str, until: float) -> None:
        self._sql.run("UPDATE andy_reservations SET lease_until = ? WHERE id = ?", until, id)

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
        held, is_open = NO_USAGE, f"{_OWN} AND NOT is_charged"
        for process, until, *worst in self._sql.all(
            "SELECT process, min(lease_until), sum(input_tokens), sum(output_tokens),"
            f" sum(nanodollars) FROM andy_reservations WHERE {is_open} GROUP BY process",
            *account,
        ):
            held += _worst(*worst)
            if (has_died := is_dead(process)) or until < now:
                lost = self._sql.all(
                    f"UPDATE andy_reservations SET is_charged = TRUE WHERE {is_open}"
                    f" AND process = ? AND (? OR lease_until < ?) RETURNING {_WORST}",
                    *(*account, process, has_died, now),
                )
                charged = sum((_worst(*row) for row in lost), NO_USAGE)
                spent, held = spent + charged, _less(held, charged)
                old = (
                    f"DELETE FROM andy_reservations WHERE {_OWN} AND is_charged AND lease_until < ?"
                )
                self._sql.run(old, *account, now - _KEEP_CHARGED_SECONDS)
        return spent, held

    def _locked(self, account: Account) -> Usage:
        while (spent := self._spent(account)) is None:
            insert = "INSERT INTO andy_budgets VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
            self._sql.run(insert, *account, _encode(NO_USAGE))
        return spent

    def _spent(self, account: Account) -> Usage | None:
        row = self._sql.one(f"SELECT spent FROM andy_budgets WHERE {_OWN} FOR UPDATE", *account)
        return None if row is None else _decode(row[0])

    def _store(self, account: Account, spent: Usage) -> None:
        self._sql.run(f"UPDATE andy_budgets SET spent = ? WHERE {_OWN}", _encode(spent), *account)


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
