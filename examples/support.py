"""A bank's support agent, whose prompt and tool get the customer as typed dependencies."""

from dataclasses import dataclass

from pydantic import BaseModel

from andy_engine import AndyContainer, RunScope
from andy_engine.testing import ScriptedProvider, call
from andy_tools import ToolContext, tool


@dataclass
class Customer:
    name: str
    balance: float


class Advice(BaseModel):
    text: str
    block_card: bool


@tool(effect="read")
def balance(context: ToolContext[Customer]) -> float:
    """Get the customer's balance."""
    return context.deps.balance


customers = {"c-1": Customer("Ada", 123.45)}
container = AndyContainer(
    tools=[balance], run_scope=lambda run: RunScope(deps=customers[run.owner])
)
script = [call("balance"), call("final_answer", text="You have 123.45.", block_card=False)]
if not container.settings().model:  # with no ANDY_MODEL, a script stands in
    container.llm_provider.override(ScriptedProvider(script))

agent = container.agent(output_type=Advice, system_prompt=lambda run: f"Advise {run.deps.name}.")
print(repr(agent.process_message_sync("What is my balance?", owner="c-1").output))
