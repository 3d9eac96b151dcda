"""After compaction, does the request still hold what the model needs? No model is involved.

    ./dev bench memory [folder with memory/locomo.jsonl and transcripts/airline.jsonl]

Each figure stands beside that of a sliding window: the newest whole messages that fit in the same
number of tokens. The exit status is 1 if a target is missed.
"""

import asyncio
import json
import sys
from pathlib import Path
from statistics import mean

from andy_engine import (
    AgentContinuationPolicy,
    AndyContainer,
    AssistantMessage,
    ModelProfile,
    ModelReply,
    Settings,
    ToolCall,
)
from andy_engine.context.reading import text_of
from andy_engine.context.tokens import text_weight
from andy_tools import tool

DATA = Path(__file__).parents[2] / "shared"
OUTPUT_TOKENS = 500
PIECE = 30


class Puppet:
    """Plays `replies` in order, and keeps the text of each request."""

    def __init__(self, window):
        self.profile = ModelProfile("puppet", context_window=window)
        self.replies, self.shown = [], []

    async def complete(self, request, deltas=None):
        self.shown.append(flat(text_of(request.messages)))
        return ModelReply(self.replies.pop(0) if self.replies else AssistantMessage("I see."))

    async def aclose(self):
        pass

    def agent(self, tools=(), **options):
        settings = Settings(local_files=False)
        container = AndyContainer(settings=settings, llm_provider=self, tools=list(tools))
        return container.agent(max_output_tokens=OUTPUT_TOKENS, **options)


def flat(text):
    return " ".join(text.split())


def sliding(texts, window, system_prompt=""):
    room, kept = window - OUTPUT_TOKENS - text_weight(system_prompt), []
    for text in reversed(texts):
        if (room := room - text_weight(text) - 10) < 0:
            break
        kept.append(text)
    return flat(" ".join(reversed(kept)))


def holds(shown, turn):
    """Most of the turn is there, so an excerpt counts and a stock phrase does not."""
    turn = flat(turn)
    pieces = [turn[i : i + PIECE] for i in range(0, max(len(turn) - PIECE + 1, 1), PIECE)]
    return sum(piece in shown for piece in pieces) > 0.6 * len(pieces)


async def transcript_of(turns, model, **options):
    agent, turns = model.agent(**options), list(turns)
    while turns:
        said = turns.pop(0)["text"] if turns[0]["role"] == "user" else "Go on."
        if turns and turns[0]["role"] == "assistant":
            model.replies = [AssistantMessage(turns.pop(0)["text"])]
        await agent.process_message(said)
    return agent.export_transcript()


async def questions(dialogue, window=8000):
    """For each: whether its answering turn is shown unasked, after a recall, and by sliding."""
    model, texts = Puppet(window), [turn["text"] for turn in dialogue["turns"]]
    transcript, found = await transcript_of(dialogue["turns"], model), []
    for asked in dialogue["questions"]:
        (agent := model.agent()).restore_transcript(transcript)
        recall = ToolCall("recall", json.dumps({"query": asked["question"]}))
        model.shown, model.replies = [], [AssistantMessage("", (recall,))]
        await agent.process_message(asked["question"])
        views = model.shown[0], model.shown[-1], sliding([*texts, asked["question"]], window)
        found.append([holds(view, texts[asked["turn"]]) for view in views])
    return found


def strings_in(value):
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from strings_in(inner)
    elif isinstance(value, str) and len(value) >= 5:
        yield value


async def copied_values(messages, window=6000):
    """For each call that copied values: whether Andy's request held them all, and a sliding one."""
    (system, *messages), model, needed, texts = messages, Puppet(window), [], []
    prompt = system["content"]
    for message in messages:
        made = [call["function"] for call in message.get("tool_calls") or ()]
        if message["role"] == "assistant":
            calls = tuple(ToolCall(call["name"], call["arguments"]) for call in made)
            model.replies.append(AssistantMessage(message["content"] or "", calls))
            given = {v for call in made for v in strings_in(json.loads(call["arguments"]))}
            copied = {flat(v) for v in given if v in " ".join(texts) and v not in prompt}
            needed.append((copied, sliding(texts, window, prompt)))
        texts.append(" ".join([message["content"] or "", *(call["arguments"] for call in made)]))
    results = [message for message in messages if message["role"] == "tool"]
    names = {result["name"] for result in results}

    async def recorded(**_):
        """Return the recorded result."""
        return results.pop(0)["content"]

    options = {"effect": "read", "polling": True, "parameters": {"type": "object"}}
    agent = model.agent(
        [tool(recorded, name=name, **options) for name in names],
        system_prompt=prompt,
        continuation_policy=AgentContinuationPolicy(
            max_total_turns=100, max_continuation_windows=100
        ),
    )
    for message in messages[:-1]:
        if message["role"] == "user":
            await agent.process_message(message["content"])
    model.shown += [""] * len(needed)  # a run that stopped showed nothing
    return [
        [all(value in view for value in values) for view in (shown, slid)]
        for (values, slid), shown in zip(needed, model.shown, strict=False)
        if values
    ]


def rows_of(path):
    if not path.exists():
        sys.exit(f"{path} is not here. docs/long-runs.md says where the data comes from.")
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


async def main(folder):
    asked = [q for row in rows_of(folder / "memory/locomo.jsonl") for q in await questions(row)]
    airline = rows_of(folder / "transcripts/airline.jsonl")
    calls = [call for row in airline for call in await copied_values(row["messages"])]
    unasked, recalled, slid = map(mean, zip(*asked, strict=True))
    table = [
        ("the turn that answers a question, unasked", len(asked), slid, unasked, 0.8),
        ("the same, after one recall", len(asked), slid, recalled, 0.87),
        (
            "every value copied into a call",
            len(calls),
            *[*map(mean, zip(*calls, strict=True))][::-1],
            0.98,
        ),
    ]
    print("| The request holds | Cases | Sliding window | Andy | Target |\n" + "|---" * 5 + "|")
    for name, cases, *shares in table:
        print(f"| {name} | {cases} |", " | ".join(f"{share:.1%}" for share in shares), "|")
    return int(any(andy < target for *_, andy, target in table))


if __name__ == "__main__":
    sys.exit(asyncio.run(main(Path(sys.argv[1]) if sys.argv[1:] else DATA)))
