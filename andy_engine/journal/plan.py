"""The model's plan."""

from typing import Literal

from andy_tools.support.frozen import frozen

PlanStatus = Literal["pending", "in_progress", "completed", "cancelled"]


@frozen
class PlanItem:
    id: str
    text: str
    status: PlanStatus


@frozen
class Plan:
    revision: int
    items: tuple[PlanItem, ...]

    def __str__(self) -> str:
        return "\n".join(f"{item.id}. [{item.status}] {item.text}" for item in self.items)


def is_finished(plan: Plan) -> bool:
    return all(item.status in ("completed", "cancelled") for item in plan.items)
