"""The model's plan."""

from dataclasses import dataclass
from typing import Literal

PlanStatus = Literal["pending", "in_progress", "completed", "cancelled"]


@dataclass(frozen=True, slots=True)
class PlanItem:
    id: str
    text: str
    status: PlanStatus


@dataclass(frozen=True, slots=True)
class Plan:
    revision: int
    items: tuple[PlanItem, ...]

    def __str__(self) -> str:
        return "\n".join(f"{item.id}. [{item.status}] {item.text}" for item in self.items)
