"""A program that meets every way of hiding. The first release recorded it, as a fixture."""

import json

from andy_engine import AgentContinuationPolicy, AndyContainer, Settings
from andy_tools import tool


async def run(llm, colour="green"):
    @tool(effect="read")
    async def fetch(n: int, size: int) -> str:
        """Fetch a record."""
        return json.dumps(
            {"id": f"R-{n}", "colour": colour if n == 9 else "red", "text": "la " * size}
        )

    container = AndyContainer(settings=Settings(local_files=False), tools=[fetch], llm_provider=llm)
    policy = AgentContinuationPolicy(max_total_turns=40, max_continuation_windows=9)
    agent = container.agent(max_turns=8, continuation_policy=policy, summarizer=True)
    texts = [
        "Fetch the records.",
        "Which was R-1?",
        *(f"Thanks {n}. {'so ' * 400}" for n in range(7)),
    ]
    return [(await agent.process_message(text)).response for text in texts]
