"""Three children read three reviews at once, under one budget, and their parent sums them up.

With no ANDY_MODEL set, a scripted model stands in.
"""

import asyncio

from andy_engine import AndyContainer, Budget, ModelRequest, Settings, ToolCall, ToolMessage
from andy_engine.testing import ScriptedProvider, call
from andy_tools import tool

REVIEWS = {
    "kettle": "Boils fast, but the lid rattles.",
    "lamp": "Arrived with a cracked shade.",
    "rug": "Softer than it looks.",
}


@tool(effect="read")
async def read_review(product: str) -> str:
    """Get the latest review of a product."""
    return REVIEWS[product]


def stand_in(request: ModelRequest) -> str | ToolCall:
    last = request.messages[-1]
    if isinstance(last, ToolMessage):
        return last.result.text
    if last.text.startswith("Which"):
        return "The lamp, which arrives broken."
    return call("read_review", product=last.text.split()[-1].rstrip("."))


async def main() -> None:
    container = AndyContainer(settings=(settings := Settings()), tools=[read_review])
    if settings.model_name is None:
        print("No model is set, so a scripted one answers.")
        container.llm_provider.override(ScriptedProvider([stand_in] * 7))
    async with container.lifespan():
        budget = Budget(max_total_tokens=50_000)
        agent = container.agent(enable_delegation=True, budget=budget, max_output_tokens=200)
        agent.tool_called.subscribe(lambda event: print(event.origin, event.call.arguments))

        tasks = [f"Read and sum up the review of the {product}." for product in REVIEWS]
        children = await agent.children.fan_out(tasks, type="explorer")
        reports = "\n".join(
            f"{p}: {child.report}" for p, child in zip(REVIEWS, children, strict=True)
        )
        result = await agent.process_message(f"Which product needs attention first?\n{reports}")
        print(ascii(result.response))
        print({name: usage.total_tokens for name, usage in budget.by_agent.items()})


if __name__ == "__main__":
    asyncio.run(main())
