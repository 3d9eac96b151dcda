"""The model's plan."""

from typing import Literal

from andy_tools.support.frozen import frozen

PlanStatus = Literal["pending", "in_progress", "completed", "cancelled"]


@frozen
class PlanItem:
    """One step of the model's plan."""

    id: str
    """It stays the same when the step is moved or reworded, and is never given to another."""
    text: str
    status: PlanStatus


@frozen
class Plan:
    """The list of steps that the model keeps under `enable_planning`. `str(plan)` prints it."""

    revision: int
    """It rises by one with each change, from 1."""
    items: tuple[PlanItem, ...]

    def __str__(self) -> str:
        return "\n".join(f"{item.id}. [{item.status}] {item.text}" for item in self.items)


def is_finished(plan: Plan) -> bool:
    return all(item.status in ("completed", "cancelled") for item in plan.items)
