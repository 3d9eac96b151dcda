"""The container that `streams.py` and `workers.py` serve. Each payment is a line in a file."""

import asyncio
import os
from pathlib import Path

from andy_engine import AndyContainer, AssistantMessage, ModelProfile, UserMessage
from andy_engine.testing import ScriptedProvider, call
from andy_tools import ToolContext, tool

ROUNDS = 8


@tool
async def pay(number: int, context: ToolContext) -> str:
    with Path(os.environ["LEDGER"]).open("a") as ledger:
        ledger.write(f"{context.call_key}\n")
    await asyncio.sleep(0.1)
    return "Paid."


class Model:
    profile = ModelProfile("scripted")

    async def complete(self, request, deltas=None):
        await asyncio.sleep(float(os.environ["MODEL_SECONDS"]))
        start = max(n for n, m in enumerate(request.messages) if isinstance(m, UserMessage))
        done = sum(isinstance(m, AssistantMessage) for m in request.messages[start:])
        step = call("pay", number=done) if done < ROUNDS else "Everything has been paid."
        return await ScriptedProvider([step]).complete(request, deltas)

    async def aclose(self):
        pass


container = AndyContainer(tools=[pay], llm_provider=Model(), agents={"payer": {"max_turns": 20}})
