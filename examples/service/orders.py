"""The shop's own data. A real one would be a database."""

from dataclasses import dataclass, field
from decimal import Decimal


@dataclass
class Order:
    id: str
    customer: str
    item: str
    price: Decimal
    status: str


@dataclass
class OrderRepository:
    orders: list[Order] = field(
        default_factory=lambda: [
            Order("A-1042", "ada", "Desk lamp", Decimal("49.00"), "delivered"),
            Order("A-1043", "ada", "Kettle", Decimal("35.00"), "shipped"),
            Order("B-2001", "bob", "Rug", Decimal("120.00"), "delivered"),
        ]
    )
    refunds: dict[str, str] = field(default_factory=dict)

    def find(self, customer: str, order_id: str) -> Order | None:
        return next((o for o in self.orders if (o.customer, o.id) == (customer, order_id)), None)

    def refund(self, order: Order, key: str) -> bool:
        """False if another request has refunded it. The same `key` again changes nothing."""
        order.status = "refunded"
        return self.refunds.setdefault(order.id, key) == key
