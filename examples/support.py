"""A bank's support agent, whose prompt and tool get the customer as typed dependencies."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from pydantic import BaseModel

from andy_engine import AgentDefinition, AndyContainer, RunInfo, RunScope
from andy_engine.testing import ScriptedProvider, call
from andy_tools import ToolContext, tool


@dataclass
class Customer:
    name: str
    balance: float


class Advice(BaseModel):
    text: str
    block_card: bool


@asynccontextmanager
async def run_scope(run: RunInfo) -> AsyncIterator[RunScope]:
    yield RunScope(deps={"c-1": Customer("Ada", 123.45)}[run.owner or ""])


@tool(effect="read")
def balance(context: ToolContext[Customer]) -> float:
    """Get the customer's balance."""
    return context.deps.balance


support = AgentDefinition(
    "support", output_type=Advice, system_prompt=lambda run: f"You advise {run.deps.name}."
)
container = AndyContainer(tools=[balance], run_scope=run_scope)


async def main() -> None:
    async with container.lifespan():
        result = await container.agent(support).process_message("My balance?", owner="c-1")
        print(repr(result.output))


script = [call("balance"), call("final_answer", text="You have 123.45.", block_card=False)]
if not container.settings().model:  # with no ANDY_MODEL, a script stands in
    container.llm_provider.override(ScriptedProvider(script))
asyncio.run(main())
