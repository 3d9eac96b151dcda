"""Scoring an agent on a data set. It needs `pip install pydantic-evals`."""

from dataclasses import dataclass

from pydantic_evals import Case, Dataset, increment_eval_metric, set_eval_attribute
from pydantic_evals.evaluators import Contains, Evaluator, EvaluatorContext

from andy_engine import AndyContainer
from andy_engine.testing import ScriptedProvider, call
from andy_tools import tool

ORDERS = {"A-1": "shipped", "A-2": "cancelled"}


@tool(effect="read")
def order_status(order_id: str) -> str:
    """Look up an order."""
    return ORDERS.get(order_id, "unknown")


@dataclass
class LookedItUp(Evaluator):
    def evaluate(self, ctx: EvaluatorContext) -> bool:
        return "order_status" in ctx.attributes["calls"]


async def answer(question: str) -> str:
    agent, calls = container.agent(system_prompt="You answer questions about orders."), []
    agent.tool_called.subscribe(lambda event: calls.append(event.call.name))
    result = await agent.process_message(question)
    set_eval_attribute("calls", calls)
    increment_eval_metric("tokens", result.usage.total_tokens)
    return result.response


container = AndyContainer(tools=[order_status])
if not container.settings().model:  # with no ANDY_MODEL, a script stands in, and guesses once
    steps = [call("order_status", order_id="A-1"), "It has shipped.", "It has surely shipped."]
    container.llm_provider.override(ScriptedProvider(steps))

cases = [
    Case(name=order, inputs=f"What became of order {order}?", evaluators=(Contains(status),))
    for order, status in ORDERS.items()
]
dataset = Dataset(name="orders", cases=cases, evaluators=[LookedItUp()])
dataset.evaluate_sync(answer, max_concurrency=1, progress=False).print(include_output=True)
