"""How long one `recall` takes after 50,000 turns, each with a short result of made-up words."""

import asyncio
import itertools
import json
import random
import sys
import time
from statistics import median

from andy_engine import (
    AgentContinuationPolicy,
    AndyContainer,
    AssistantMessage,
    ModelProfile,
    ModelReply,
    Settings,
    ToolCall,
)
from andy_tools import tool

TURNS = int(sys.argv[1]) if sys.argv[1:] else 50_000
chance = random.Random(1)
WORDS = ["".join(chance.choices("abcdefghiklmnoprstu", k=7)) for _ in range(20_000)]
ZIPF = list(itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
KINDS = {
    "a planted phrase": lambda: f"record {chance.randrange(TURNS // 2)} has the code",
    "six words": lambda: " ".join(chance.choices(WORDS, cum_weights=ZIPF, k=6)),
    "nothing there": lambda: f"zebra{chance.random()}",
}
QUERIES = [(kind, make()) for kind, make in KINDS.items() for _ in range(9)]


@tool(effect="read")
async def fetch(turn: int) -> str:
    """Fetch a record."""
    words = " ".join(chance.choices(WORDS, cum_weights=ZIPF, k=30))
    return f"{words}. Record {turn} has the code {chance.getrandbits(48):012x}."


class Model:
    profile = ModelProfile("scripted", context_window=128_000)
    calls = itertools.chain(
        (("fetch", {"turn": turn}) for turn in range(TURNS)),
        (("recall", {"query": query}) for _, query in QUERIES),
    )

    async def complete(self, request, deltas=None):
        name, arguments = next(self.calls, (None, None))
        made = (ToolCall(name, json.dumps(arguments)),) if name else ()
        return ModelReply(AssistantMessage("" if name else "done", made))

    async def aclose(self):
        pass


async def main():
    settings, marks = Settings(local_files=False), []
    policy = AgentContinuationPolicy(max_total_turns=2 * TURNS, max_continuation_windows=TURNS)
    container = AndyContainer(settings=settings, llm_provider=Model(), tools=[fetch])
    agent = container.agent(max_turns=100, continuation_policy=policy)

    def mark(event):
        if event.kind in ("tool_started", "tool_called") and event.call.name == "recall":
            marks.append(time.perf_counter())

    agent.events.subscribe(mark)
    began = time.process_time()
    assert (await agent.process_message("Fetch every record.")).success
    print(f"The whole run: {time.process_time() - began:.0f} s of CPU")
    spans = [end - start for start, end in zip(marks[::2], marks[1::2], strict=True)]
    for kind in KINDS:
        own = [span for span, (k, _) in zip(spans, QUERIES, strict=True) if k == kind]
        print(f"{kind}: median {median(own) * 1e3:.1f} ms, longest {max(own) * 1e3:.1f} ms")


if __name__ == "__main__":
    asyncio.run(main())
