"""The shop's container, and the tools that take its repository."""

from dependency_injector import containers, providers
from orders import Order, OrderRepository
from stand_in import StandIn

from andy_engine import AgentContinuationPolicy, AndyContainer, Settings
from andy_tools import Tool, ToolContext, ToolError, tool


def support_tools(orders: OrderRepository) -> list[Tool]:
    @tool(effect="read")
    async def find_order(order_id: str, context: ToolContext) -> Order:
        """Look up one of the customer's orders."""
        if (order := orders.find(context.values["user_id"], order_id)) is None:
            raise ToolError(f"This customer has no order {order_id}.")
        return order

    @tool(effect="idempotent", needs_approval=True)
    async def refund(order_id: str, reason: str, context: ToolContext) -> str:
        """Refund an order in full."""
        order = await find_order(order_id, context)
        if not orders.refund(order, key=context.call_key):
            raise ToolError(f"{order_id} was refunded before.")
        return f"Refunded {order.price} for {order_id}."

    return [find_order, refund]


SUPPORT = {
    "system_prompt": "You help a shop's customers with their orders. Look before you refund.",
    "enable_planning": True,
    "max_turns": 3,
    "max_output_tokens": 1000,
    "continuation_policy": AgentContinuationPolicy(max_total_turns=20, max_continuation_windows=6),
}


def build_andy(orders: OrderRepository) -> AndyContainer:
    settings = Settings()
    andy = AndyContainer(
        settings=settings, tools=support_tools(orders), agents={"support": SUPPORT}
    )
    if settings.model_name is None:
        andy.llm_provider.override(StandIn())
    return andy


class Shop(containers.DeclarativeContainer):
    orders = providers.Singleton(OrderRepository)
    andy = providers.Singleton(build_andy, orders)
