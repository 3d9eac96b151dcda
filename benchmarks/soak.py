"""20,000 streamed runs with a third cancelled: tasks, sockets and memory must stay flat.

Also measures the longest stall of the event loop while litellm is imported. Linux only.
"""

import asyncio
import gc
import subprocess
import sys
import time
from pathlib import Path

from andy_engine import AndyContainer, Budget, Settings

RUNS, AT_ONCE, REPORTS = 20_000, 50, 5
PROMPT = "rounds=2 payload=1024 latency_ms=0 chunks=20"
CANCEL_AT = ["window_started", "model_replied", "tool_started", "text_delta"]


async def lookup(key: str) -> str:
    """Look up a record."""
    await asyncio.sleep(0)
    return key.ljust(1024, ".")


async def one_run(container, budget, number):
    async def read():
        agent = container.agent(budget=budget)
        agent.identity.set_name("soak")
        async for event in agent.stream(PROMPT):
            if number % 3 == 0 and event.kind == CANCEL_AT[number % 4]:
                task.cancel()
        assert event.result.success, event.result

    task = asyncio.create_task(read())
    await asyncio.wait([task])
    return task.cancelled() or task.result()


def resources():
    gc.collect()
    sockets = sum("socket:" in str(link.resolve()) for link in Path("/proc/self/fd").iterdir())
    resident_mb = int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 2**20
    return len(asyncio.all_tasks()), sockets, resident_mb


async def soak(url):
    container = AndyContainer(
        settings=Settings(model="m", base_url=url, local_files=False), tools=[lookup]
    )
    budget, rows, cancelled = Budget(max_total_tokens=10**12), [], 0
    print("| runs | cancelled | tasks | sockets | resident MB |\n|---|---|---|---|---|")
    async with container.lifespan():
        for done in range(AT_ONCE, RUNS + 1, AT_ONCE):
            runs = (one_run(container, budget, n) for n in range(done - AT_ONCE, done))
            cancelled += sum(map(bool, await asyncio.gather(*runs)))
            if done % (RUNS // REPORTS) == 0:
                rows.append(resources())
                print("| {:,} | {:,} | {} | {} | {:.1f} |".format(done, cancelled, *rows[-1]))
    return all(
        tasks == 1 and sockets <= AT_ONCE + 5 and mb < rows[0][2] + 3 for tasks, sockets, mb in rows
    )


async def longest_stall(url):
    settings = Settings(provider="litellm", model="openai/gpt-4o", base_url=url, local_files=False)
    agent = AndyContainer(settings=settings, tools=[lookup]).agent()
    first_run, longest, started = (
        asyncio.create_task(agent.process_message(PROMPT)),
        0,
        time.monotonic(),
    )
    while not first_run.done():
        before = time.monotonic()
        await asyncio.sleep(0.001)
        longest = max(longest, time.monotonic() - before)
    assert first_run.result().success
    print(f"\nlitellm: {time.monotonic() - started:.1f} s, longest stall {longest * 1000:.0f} ms")


def main():
    command = [sys.executable, Path(__file__).parent / "overhead/model_server.py"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as server:
        try:
            url = f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
            is_flat = asyncio.run(soak(url))
            asyncio.run(longest_stall(url))
        finally:
            server.terminate()
    return 0 if is_flat else 1


if __name__ == "__main__":
    sys.exit(main())
