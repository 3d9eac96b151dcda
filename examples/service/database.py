"""The shop's own database, which two tenants share."""

import sqlite3
from dataclasses import dataclass
from pathlib import Path

SEED = """
create table users (name primary key, tenant, is_manager);
create table orders (id primary key, customer, item, cents);
create table shipments (order_id primary key, customer, session_id, call_key);
create table refunds (order_id primary key, reason, call_key);
insert into users values
    ('ada', 'acme', 0), ('max', 'acme', 1), ('bob', 'zed', 0), ('mia', 'zed', 1);
insert into orders values
    ('A-1042', 'ada', 'Desk lamp', 4900),
    ('A-1043', 'ada', 'Oak bookshelf', 18950),
    ('B-2001', 'bob', 'Rug', 12000);
"""


@dataclass
class User:
    name: str
    tenant: str
    is_manager: bool


@dataclass
class Order:
    id: str
    item: str
    cents: int
    is_refunded: bool


class Database:
    def __init__(self, path: Path) -> None:
        self.sql = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        if not self.sql.execute("select 1 from sqlite_master").fetchall():
            self.sql.executescript(SEED)

    def close(self) -> None:
        self.sql.close()

    def user(self, name: str | None) -> User | None:
        row = self.sql.execute("select * from users where name = ?", [name]).fetchone()
        return User(*row) if row else None

    def users(self, tenant: str) -> list[User]:
        rows = self.sql.execute("select * from users where tenant = ?", [tenant])
        return [User(*row) for row in rows]

    def orders(self, customer: User) -> list[Order]:
        query = "select id, item, cents, id in (select order_id from refunds) from orders"
        rows = self.sql.execute(f"{query} where customer = ?", [customer.name])
        return [Order(id, item, cents, bool(refunded)) for id, item, cents, refunded in rows]

    def order(self, customer: User, id: object) -> Order | None:
        return next((order for order in self.orders(customer) if order.id == id), None)

    def refund(self, order: Order, reason: str, key: str) -> bool:
        """False if another call has refunded it. The same `key` again changes nothing."""
        self.sql.execute("insert or ignore into refunds values (?, ?, ?)", [order.id, reason, key])
        return bool(self.sql.execute("select 1 from refunds where call_key = ?", [key]).fetchone())

    def ship(self, order: Order, customer: User, session_id: str | None, key: str) -> bool:
        """False if another call has asked the carrier for it."""
        row = [order.id, customer.name, session_id, key]
        self.sql.execute("insert or ignore into shipments values (?, ?, ?, ?)", row)
        return bool(
            self.sql.execute("select 1 from shipments where call_key = ?", [key]).fetchone()
        )

    def shipment(self, order_id: str) -> tuple[str, str, str] | None:
        """Its customer, its session and its call."""
        query = "select customer, session_id, call_key from shipments where order_id = ?"
        row: tuple[str, str, str] | None = self.sql.execute(query, [order_id]).fetchone()
        return row
