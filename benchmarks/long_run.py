"""What long runs send, cost and remember, against a server that refuses oversize requests.

Each scenario runs in a process of its own, and the server in another, so CPU and memory are the
agent's alone. The server counts real tokens (cl100k_base), not characters.
"""

import asyncio
import json
import os
import random
import resource
import subprocess
import sys
import time
from dataclasses import asdict, dataclass

OBJECTIVE = "Audit every shipment record, and report each planted code exactly."
FACTS = 50
WORDS = ["harbour", "crate", "2041", "north", "copper,", "invoice", "#77", "window.", "orchard\n"]


@dataclass
class Scenario:
    turns: int
    window: int
    max_turns: int
    smallest: int
    largest: int
    facts: int = 0
    uses_policy: bool = True


def plant(scenario):
    """The turn of each fact, and its code."""
    chance = random.Random(1)
    turns = chance.sample(range(scenario.turns), scenario.facts)
    return {turn: f"{chance.getrandbits(48):012x}" for turn in turns}


async def serve(scenario):
    os.environ["LITELLM_OFFLINE_MODE"] = "true"
    from aiohttp import web
    from litellm import encoding

    codes = plant(scenario)
    asked = iter(codes)
    stats = dict.fromkeys(["requests", "refused", "with_objective", "recalled", "tokens"], 0)
    stats |= {"bytes": 0, "repeated_bytes": 0, "largest": 0}
    state = {"previous": b"", "turn": 0, "awaited": None}

    def next_message(last):
        if state["awaited"] is not None:
            stats["recalled"] += codes[state["awaited"]] in last["content"]
        if state["turn"] < scenario.turns:
            name, arguments = "fetch", {"turn": state["turn"]}
            state["turn"] += 1
        elif (turn := next(asked, None)) is not None:
            name, arguments, state["awaited"] = "recall", {"query": f"planted code {turn} is"}, turn
        else:
            return {"role": "assistant", "content": "done"}
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {"id": f"call_{stats['requests']}", "type": "function", "function": function}
        return {"role": "assistant", "content": None, "tool_calls": [call]}

    async def complete(request):
        raw = await request.read()
        body, tokens = json.loads(raw), len(encoding.encode_ordinary(raw.decode()))
        stats["requests"] += 1
        stats["largest"] = max(stats["largest"], tokens + body["max_tokens"])
        if tokens + body["max_tokens"] > scenario.window:
            stats["refused"] += 1
            error = {"message": f"maximum context length is {scenario.window} tokens"}
            return web.json_response({"error": error}, status=400)
        stats["with_objective"] += OBJECTIVE.encode() in raw
        stats["tokens"] += tokens
        stats["bytes"] += len(raw)
        stats["repeated_bytes"] += len(os.path.commonprefix([raw, state["previous"]]))  # noqa: RUF071
        state["previous"] = raw
        last = next((m for m in reversed(body["messages"]) if m["role"] == "tool"), None)
        choice = {"message": next_message(last), "finish_reason": "stop"}
        usage = {"prompt_tokens": tokens, "completion_tokens": 20}
        return web.json_response({"choices": [choice], "usage": usage})

    app = web.Application(client_max_size=64 << 20)
    app.router.add_post("/chat/completions", complete)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    print(runner.addresses[0][1], flush=True)
    await asyncio.to_thread(sys.stdin.read)
    print(json.dumps(stats))
    await runner.cleanup()


async def run(scenario, port):
    from andy_engine import AgentContinuationPolicy, AndyContainer, Settings
    from andy_tools import tool

    chance, codes = random.Random(2), plant(scenario)
    text = " ".join(chance.choices(WORDS, k=100_000))

    @tool(effect="read")
    async def fetch(turn: int) -> str:
        """Fetch a shipment record."""
        start, size = chance.randrange(100_000), chance.randint(scenario.smallest, scenario.largest)
        record, place = text[start : start + size], chance.randrange(size)
        fact = f" planted code {turn} is {codes[turn]} " if turn in codes else ""
        return record[:place] + fact + record[place:]

    total = 2 * scenario.turns + scenario.facts
    policy = AgentContinuationPolicy(max_total_turns=total, max_continuation_windows=total)
    settings = Settings(model="m", base_url=f"http://127.0.0.1:{port}", local_files=False)
    container = AndyContainer(settings=settings, tools=[fetch])
    async with container.lifespan():
        agent = container.agent(
            max_turns=scenario.max_turns,
            max_context_tokens=scenario.window,
            continuation_policy=policy if scenario.uses_policy else None,
        )
        cpu, memory = time.process_time(), peak_mb()
        result = await agent.process_message(OBJECTIVE)
        assert result.success, result.stop_reason
        print(json.dumps({"cpu_s": time.process_time() - cpu, "memory_mb": peak_mb() - memory}))


def peak_mb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(scenario):
    command = [sys.executable, __file__, json.dumps(asdict(scenario))]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, "serve"], **pipes) as server:
        client = subprocess.check_output([*command, server.stdout.readline().strip()])
        return json.loads(server.communicate()[0]) | json.loads(client)


def main():
    checks = []
    print("| turns of 2-200 KB, 16,000 tokens | requests | refused | largest | with objective "
          "| recalled | CPU s | memory MB |\n" + "|---" * 8 + "|")  # fmt: skip
    by_turns = {}
    for turns, policy in [(100, True), (1000, True), (1000, False)]:
        scenario = Scenario(
            turns, 16_000, 25 if policy else 2 * turns, 2_000, 200_000, FACTS, policy
        )
        found = by_turns[turns, policy] = measure(scenario)
        cells = [found[key] for key in ("requests", "refused", "largest", "with_objective")]
        cells += [
            f"{found['recalled']}/{FACTS}",
            f"{found['cpu_s']:.2f}",
            f"{found['memory_mb']:.0f}",
        ]
        print(
            f"| {turns}, {'windows of 25' if policy else 'no policy'} |",
            " | ".join(map(str, cells)),
            "|",
        )
        checks += [not found["refused"], found["recalled"] == FACTS]
        checks.append(found["with_objective"] == found["requests"])
    for key in ("cpu_s", "memory_mb"):
        growth = by_turns[1000, True][key] / by_turns[100, True][key]
        print(f"Ten times the turns: {growth:.1f} times the {key}")
        checks.append(growth <= 12)

    whole = measure(Scenario(200, 10**7, 400, 2048, 2048, uses_policy=False))
    print(
        "\n| 200 turns of 2 KB, 128,000 tokens | input tokens | of all history | repeated prefix |"
    )
    print("|---" * 4 + "|")
    for max_turns in (20, 50):
        found = measure(Scenario(200, 128_000, max_turns, 2048, 2048))
        sent, repeated = found["tokens"] / whole["tokens"], found["repeated_bytes"] / found["bytes"]
        print(f"| max_turns={max_turns} | {found['tokens']:,} | {sent:.0%} | {repeated:.0%} |")
        checks += [sent <= (1 / 3 if max_turns == 20 else 0.5), repeated >= 0.9]
    return 0 if all(checks) else 1


if __name__ == "__main__":
    if len(sys.argv) == 1:
        sys.exit(main())
    chosen, role = Scenario(**json.loads(sys.argv[1])), sys.argv[2]
    asyncio.run(serve(chosen) if role == "serve" else run(chosen, role))
