"""`update_plan`: the model's to-do list, with ids that last across revisions."""

from collections.abc import Sequence
from functools import cache

from pydantic import BaseModel, ConfigDict, Field

from andy_engine.features.names import UPDATE_PLAN
from andy_engine.journal.entries import PlanRevised
from andy_engine.journal.plan import Plan, PlanItem, PlanStatus
from andy_engine.runtime.hooks import Feature
from andy_engine.runtime.run import run_of
from andy_tools.context import ToolContext
from andy_tools.results import ToolError
from andy_tools.support.text import one_line
from andy_tools.tool import Tool

MAX_ITEMS = 100
MAX_ITEM_CHARS = 500


class Step(BaseModel):
    model_config = ConfigDict(
        coerce_numbers_to_str=True, str_strip_whitespace=True, defer_build=True
    )

    id: str | None = Field(None, max_length=64, description="Leave out for a new step.")
    text: str = Field(min_length=1, max_length=MAX_ITEM_CHARS)
    status: PlanStatus = "pending"


async def update_plan(context: ToolContext, items: list[Step]) -> str:
    """Set your plan for work of several steps. Send the whole list whenever a step changes."""
    if len(items) > MAX_ITEMS:
        raise ToolError(f"A plan has at most {MAX_ITEMS} steps. Merge some.")
    run = run_of(context)
    current = run.conversation.plan or Plan(0, ())
    revised = _with_ids(items, current, run.conversation.digest.plan_ids)
    if revised != current.items:
        current = Plan(current.revision + 1, revised)
        run.record(PlanRevised(current))
    return f"Plan revision {current.revision}:\n{current}"


class _Planning(Feature):
    tool_names = (UPDATE_PLAN,)

    @cache  # noqa: B019 (there is one instance)
    def tools(self) -> Sequence[Tool]:
        # A read, as far as the world is concerned: it is no side effect, and no sign of progress.
        return [Tool(update_plan, effect="read")]


PLANNING = _Planning()


def _with_ids(steps: Sequence[Step], current: Plan, used: set[str]) -> tuple[PlanItem, ...]:
    """A step keeps the id it names, or that of the same text. No id is ever handed out twice."""
    named = [one_line(step.id, 64) for step in steps if step.id]
    if len(set(named)) < len(named):
        raise ToolError("Two steps have the same id. Leave the id out of a new step.")
    unclaimed = [item for item in current.items if item.id not in named]
    items, taken, number = [], used | set(named), 0
    for step in steps:
        text, step_id = one_line(step.text, MAX_ITEM_CHARS), one_line(step.id or "", 64)
        if not step_id and (same := next((i for i in unclaimed if i.text == text), None)):
            unclaimed.remove(same)
            step_id = same.id
        while not step_id:
            number += 1
            step_id = "" if str(number) in taken else str(number)
        items.append(PlanItem(step_id, text, step.status))
    return tuple(items)
