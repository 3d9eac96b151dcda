"""The shop's agent: its tools, its definition, and the scope of each run."""

from collections.abc import Generator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from database import Database, Order, User
from stand_in import StandIn

from andy_engine import (
    AgentContinuationPolicy,
    AgentDefinition,
    AndyContainer,
    Budget,
    RunInfo,
    RunScope,
)
from andy_tools import Deferred, ToolContext, ToolError, tool


@dataclass
class Deps:
    db: Database
    user: User


@tool(effect="read")
def list_orders(context: ToolContext[Deps]) -> list[Order]:
    """List the customer's orders."""
    return context.deps.db.orders(context.deps.user)


@tool(effect="read")
def find_order(order_id: str, context: ToolContext[Deps]) -> Order:
    """Look up one of the customer's orders."""
    if (order := context.deps.db.order(context.deps.user, order_id)) is None:
        raise ToolError(f"This customer has no order {order_id}.")
    return order


@tool(effect="idempotent", needs_approval=True)
def refund(order_id: str, reason: str, context: ToolContext[Deps]) -> str:
    """Refund an order in full. A manager must approve it."""
    order = find_order(order_id, context)
    if not context.deps.db.refund(order, reason, key=context.call_key):
        raise ToolError(f"{order_id} was refunded before.")
    return f"Refunded ${order.cents / 100:.2f} for {order_id}."


@tool(effect="idempotent")
def ship(order_id: str, context: ToolContext[Deps]) -> Deferred:
    """Have the carrier collect an order. The result is its tracking number."""
    order, deps = find_order(order_id, context), context.deps
    if not deps.db.ship(order, deps.user, context.session_id, key=context.call_key):
        raise ToolError(f"{order_id} was given to the carrier before.")
    return Deferred(timeout=timedelta(days=2))


def briefing(run: RunInfo[Deps]) -> str:
    user = run.deps.user
    return (
        f"You help {user.name} with orders from the shop {user.tenant}. Look before you refund. "
        "If a refund is declined, a manager declined it: pass the reason on. Write plain text."
    )


support = AgentDefinition(
    "support",
    system_prompt=briefing,
    enable_planning=True,
    max_turns=3,
    max_output_tokens=1000,
    continuation_policy=AgentContinuationPolicy(max_total_turns=20, max_continuation_windows=6),
)


def build_container(path: Path) -> AndyContainer:
    @contextmanager
    def run_scope(run: RunInfo) -> Generator[RunScope[Deps]]:
        with closing(Database(path)) as db:
            if (user := db.user(run.owner)) is None:
                raise LookupError("The session's owner has left the shop.")
            monthly = Budget(max_total_tokens=2_000_000, key=user.tenant, period="month")
            yield RunScope(deps=Deps(db, user), budget=monthly)

    container = AndyContainer(
        tools=[list_orders, find_order, refund, ship], agents=[support], run_scope=run_scope
    )
    if container.settings().model_name is None:
        container.llm_provider.override(StandIn())
    return container
