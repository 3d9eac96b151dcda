"""Run one workload on one peer against model_server.py and print one JSON line.

CPU is this process's, over all its threads, and includes work that a peer defers
until after its answer. Memory is read from /proc, so this runs on Linux only.
"""

import argparse
import asyncio
import gc
import json
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

from adapters import PEERS, Peer, Setup
from toolbox import Toolbox

Metrics = dict[str, float]
OFFLINE = {
    "AGNO_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
    "LITELLM_OFFLINE_MODE": "true",
    "LITELLM_MODE": "PRODUCTION",  # do not read a .env file
    "NO_PROXY": "127.0.0.1",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}


class Bench:
    """Runs scripted prompts on a peer and checks every answer and every tool call."""

    def __init__(self, peer: Peer, tools: Toolbox, payload: int, started: float) -> None:
        self.peer, self.tools, self.payload, self.started = peer, tools, payload, started
        self.runs = 0
        self.expected_keys: list[str] = []

    async def run(self, rounds: int, latency_ms: int = 0) -> None:
        self.runs += 1
        self.expected_keys += [f"{self.runs}-{i}" for i in range(rounds)]
        script = f"rounds={rounds} payload={self.payload} latency_ms={latency_ms}"
        text = await self.peer.run(f"{script} run={self.runs}")
        if text != f"seen={rounds}":
            raise RuntimeError(f"wrong final text: {text[:300]!r}")

    async def stream(self, chunks: int) -> None:
        prompt = f"rounds=0 payload=0 latency_ms=0 chunks={chunks}"
        deltas = [text async for text in self.peer.stream(prompt) if text]
        if deltas != ["seen=0", *(f" w{i}" for i in range(1, chunks))]:
            raise RuntimeError(f"wrong stream: {len(deltas)} deltas, starting {deltas[:3]}")

    def check_tool_calls(self) -> None:
        if sorted(self.tools.keys) != sorted(self.expected_keys):
            raise RuntimeError(f"{len(self.tools.keys)} calls made, {len(self.expected_keys)} due")


def memory_mb(field: str) -> float:
    with Path("/proc/self/status").open() as status:
        return next(int(line.split()[1]) for line in status if line.startswith(field)) / 1024


async def settle() -> None:
    """Wait, for 30 s at most, until background tasks and threads stop using CPU."""
    for _ in range(1000):
        before = time.process_time()
        await asyncio.sleep(0.03)
        if time.process_time() - before < 0.001:
            return


@asynccontextmanager
async def timed() -> AsyncIterator[Metrics]:
    await settle()
    spent: Metrics = {}
    cpu, wall = time.process_time(), time.perf_counter()
    yield spent
    spent["wall"] = time.perf_counter() - wall
    await settle()
    spent["cpu"] = time.process_time() - cpu


async def per_unit(job: Callable[[], Awaitable[None]], times: int, units: float) -> Metrics:
    """Median CPU and wall seconds per unit, over `times` runs of a job."""
    samples = []
    for _ in range(times):
        async with timed() as spent:
            await job()
        samples.append(spent)
    return {key: median(sample[key] for sample in samples) / units for key in ("cpu", "wall")}


async def warm_up(bench: Bench) -> None:
    await bench.run(3)
    gc.collect()


async def turn(bench: Bench) -> Metrics:
    await warm_up(bench)
    cost = await per_unit(lambda: bench.run(20), times=5, units=21)
    return {"cpu_ms": cost["cpu"] * 1e3, "wall_ms": cost["wall"] * 1e3}


async def long(bench: Bench) -> Metrics:
    """`growth` is CPU per turn over 200 rounds / over 20: 1 if linear, 10 if purely quadratic."""
    await warm_up(bench)
    short = await per_unit(lambda: bench.run(20), times=3, units=21)
    cost = await per_unit(lambda: bench.run(200), times=1, units=201)
    return {
        "cpu_ms": cost["cpu"] * 1e3,
        "wall_ms": cost["wall"] * 1e3,
        "growth": cost["cpu"] / short["cpu"],
    }


async def stream(bench: Bench) -> Metrics:
    await bench.stream(50)
    gc.collect()
    cost = await per_unit(lambda: bench.stream(2000), times=3, units=2000)
    return {"cpu_us": cost["cpu"] * 1e6, "wall_us": cost["wall"] * 1e6}


async def fleet(bench: Bench) -> Metrics:
    """500 runs of 6 turns at 200 ms each: 1.2 s of wall time is the model's."""
    await warm_up(bench)
    idle = memory_mb("VmRSS")
    async with timed() as spent:
        await asyncio.gather(*(bench.run(5, latency_ms=200) for _ in range(500)))
    peak = memory_mb("VmHWM")
    return {
        "wall_s": spent["wall"],
        "cpu_s": spent["cpu"],
        "rss_mb": peak,
        "kb_per_run": (peak - idle) * 1024 / 500,
    }


async def cold(bench: Bench) -> Metrics:
    await bench.run(1)
    return {
        "wall_s": time.time() - bench.started,
        "cpu_s": time.process_time(),
        "rss_mb": memory_mb("VmHWM"),
    }


WORKLOADS = {workload.__name__: workload for workload in (turn, long, stream, fleet, cold)}


async def measure(peer: str, workload: str, url: str, started: float) -> Metrics:
    payload = 2048 if workload == "long" else 1024
    tools = Toolbox(payload)
    async with asyncio.timeout(150), AsyncExitStack() as cleanup:
        built = PEERS[peer].build(Setup(url, tools, cleanup))
        bench = Bench(built if isinstance(built, Peer) else await built, tools, payload, started)
        metrics = await WORKLOADS[workload](bench)
    bench.check_tool_calls()
    return metrics


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--url", required=True, help="http://127.0.0.1:PORT/v1")
    parser.add_argument(
        "--started", type=float, default=time.time(), help="epoch time of the spawn, for `cold`"
    )
    args = parser.parse_args()
    if urlsplit(args.url).hostname != "127.0.0.1":
        parser.error("--url must be on 127.0.0.1")
    os.environ.update(OFFLINE)
    metrics = asyncio.run(measure(args.peer, args.workload, args.url, args.started))
    rounded = {name: round(value, 3) for name, value in metrics.items()}
    print(json.dumps({"peer": args.peer, "workload": args.workload, "metrics": rounded}))


if __name__ == "__main__":
    main()
