"""After compaction, does the request still hold what the model needs? No model is involved.

    ./dev bench memory [--stores] [folder with memory/locomo.jsonl and transcripts/airline.jsonl]

Each figure stands beside that of a sliding window: the newest whole messages that fit in the same
number of tokens. The exit status is 1 if a target is missed. With --stores, the same is measured
for sessions, whose recall is in SQLite and in PostgreSQL.
"""

import argparse
import asyncio
import json
import sys
import tempfile
from contextlib import asynccontextmanager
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

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support.postgres import Postgres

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

    @asynccontextmanager
    async def conversation(self, store, tools=(), **options):
        """Yields its `Speaker`: an agent or, with a `store`, a session."""
        settings = Settings(local_files=False, store=store)
        container = AndyContainer(settings=settings, llm_provider=self, tools=list(tools))
        options["max_output_tokens"] = OUTPUT_TOKENS
        async with container.lifespan():
            yield (
                InStore(container.sessions(), await container.sessions().open(**options))
                if store
                else InMemory(container, options)
            )


class InMemory:
    def __init__(self, container, options):
        self.new_agent = lambda: container.agent(**options)
        self.agent = self.new_agent()
        self.say = self.agent.process_message

    async def say_to_a_copy(self, text):
        (copy := self.new_agent()).restore_transcript(self.agent.export_transcript())
        await copy.process_message(text)


class InStore:
    def __init__(self, sessions, session):
        self.sessions, self.id, self.say = sessions, session.id, session.run

    async def say_to_a_copy(self, text):
        await (copy := await self.sessions.fork(self.id)).run(text)
        await self.sessions.delete(copy.id)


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


async def play(turns, model, speaker):
    turns = list(turns)
    while turns:
        said = turns.pop(0)["text"] if turns[0]["role"] == "user" else "Go on."
        if turns and turns[0]["role"] == "assistant":
            model.replies = [AssistantMessage(turns.pop(0)["text"])]
        await speaker.say(said)


async def questions(dialogue, store, window=8000):
    """For each: whether its answering turn is shown unasked, after a recall, and by sliding."""
    model, texts = Puppet(window), [turn["text"] for turn in dialogue["turns"]]
    found = []
    async with model.conversation(store) as speaker:
        await play(dialogue["turns"], model, speaker)
        for asked in dialogue["questions"]:
            recall = ToolCall("recall", json.dumps({"query": asked["question"]}))
            model.shown, model.replies = [], [AssistantMessage("", (recall,))]
            await speaker.say_to_a_copy(asked["question"])
            views = model.shown[0], model.shown[-1], sliding([*texts, asked["question"]], window)
            found.append([holds(view, texts[asked["turn"]]) for view in views])
    return found


def strings_in(value):
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from strings_in(inner)
    elif isinstance(value, str) and len(value) >= 5:
        yield value


async def copied_values(messages, store, window=6000):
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
    async with model.conversation(
        store,
        [tool(recorded, name=name, **options) for name in names],
        system_prompt=prompt,
        continuation_policy=AgentContinuationPolicy(
            max_total_turns=100, max_continuation_windows=100
        ),
    ) as speaker:
        for message in messages[:-1]:
            if message["role"] == "user":
                await speaker.say(message["content"])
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


async def measure(folder, store=None):
    asked = [
        q for row in rows_of(folder / "memory/locomo.jsonl") for q in await questions(row, store)
    ]
    airline = rows_of(folder / "transcripts/airline.jsonl")
    calls = [call for row in airline for call in await copied_values(row["messages"], store)]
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
    print(f"\nIn {store.partition(':')[0] if store else 'memory'}:")
    print("| The request holds | Cases | Sliding window | Andy | Target |\n" + "|---" * 5 + "|")
    for name, cases, *shares in table:
        print(f"| {name} | {cases} |", " | ".join(f"{share:.1%}" for share in shares), "|")
    return int(any(andy < target for *_, andy, target in table))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=DATA)
    parser.add_argument("--stores", action="store_true")
    options = parser.parse_args()
    misses = asyncio.run(measure(options.folder))
    if options.stores:
        with tempfile.TemporaryDirectory() as folder, Postgres() as postgres:
            for url in (f"sqlite:///{folder}/andy.db", postgres.new_database()):
                misses += asyncio.run(measure(options.folder, url))
    return misses


if __name__ == "__main__":
    sys.exit(main())
