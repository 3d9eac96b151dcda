"""A process whose runs spend one stored budget until it is gone. It notes each request it sends."""

import asyncio
import random
import sys

from andy_engine import (
    AndyContainer,
    AssistantMessage,
    Budget,
    ModelProfile,
    ModelReply,
    RunScope,
    Settings,
    Usage,
)

LIMIT = 150_000
USED = Usage(10, 290)


def budget():
    return Budget(max_total_tokens=LIMIT, key="acme")


class Model:
    profile = ModelProfile("m")

    async def complete(self, request, deltas=None):
        print("sent", flush=True)
        await asyncio.sleep(random.random() / 5)
        return ModelReply(AssistantMessage("ok"), USED)

    async def aclose(self):
        pass


async def spend(container):
    while (result := await container.agent(max_output_tokens=400).process_message("Go")).success:
        pass
    assert result.stop_reason == "token_budget_exceeded", result


async def main(url, runs):
    container = AndyContainer(
        settings=Settings(store=url),
        llm_provider=Model(),
        run_scope=lambda _: RunScope(budget=budget()),
    )
    async with container.lifespan():
        await asyncio.gather(*(spend(container) for _ in range(int(runs))))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
