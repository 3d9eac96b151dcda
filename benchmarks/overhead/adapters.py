"""One small adapter per peer. Each imports its library only when it is built.

Frameworks run on their defaults, apart from telemetry (off) and turn limits (raised).
"""

import asyncio
import json
import os
import tempfile
import threading
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, NamedTuple

from toolbox import Toolbox

MODEL = "gpt-4o"
MODELS = {"openai": "gpt-5.6", "anthropic": "claude-sonnet-5-5", "gemini": "gemini-3.8-flash"}
KEY = "not-a-key"
MAX_TURNS = 250


class Peer(NamedTuple):
    run: Callable[[str], Awaitable[str]]  # prompt -> final text, running tools on the way
    stream: Callable[[str], AsyncIterator[str]]  # prompt -> text deltas of a tool-free answer


class Setup(NamedTuple):
    url: str  # ends in /v1
    tools: Toolbox
    cleanup: AsyncExitStack


def user(prompt: str) -> list[Any]:
    return [{"role": "user", "content": prompt}]


def database(setup: Setup) -> str:
    return f"{setup.cleanup.enter_context(tempfile.TemporaryDirectory())}/bench.db"


def floor_sqlite(setup: Setup) -> Peer:
    import sqlite3

    store = sqlite3.connect(database(setup), isolation_level=None, check_same_thread=False)
    store.executescript("pragma journal_mode=wal; pragma synchronous=full; create table log(data)")
    return durable_floor(setup, 1, lambda row: store.execute("insert into log values(?)", [row]))


def floor_postgres(setup: Setup) -> Peer:
    import psycopg

    own = threading.local()

    def insert(row: str) -> None:
        if not hasattr(own, "store"):
            own.store = psycopg.connect(os.environ["BENCH_POSTGRES"], autocommit=True)
        own.store.execute("insert into log values(%s)", [row])

    with psycopg.connect(os.environ["BENCH_POSTGRES"]) as store:
        store.execute("create table if not exists log(data text)")
    return durable_floor(setup, 8, insert)


def durable_floor(setup: Setup, threads: int, insert: Callable[[str], object]) -> Peer:
    """The least that is durable: each reply and each result is synced before the loop goes on."""
    pool = setup.cleanup.enter_context(ThreadPoolExecutor(threads))

    async def save(message: Any) -> None:
        await asyncio.get_running_loop().run_in_executor(pool, insert, json.dumps(message))

    return floor(setup, save)


def floor(setup: Setup, save: Callable[[Any], Awaitable[None]] | None = None) -> Peer:
    import aiohttp

    session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), raise_for_status=True)
    setup.cleanup.push_async_callback(session.close)
    post = partial(session.post, f"{setup.url}/chat/completions")
    base = {"model": MODEL, "tools": setup.tools.schemas}

    async def run(prompt: str) -> str:
        messages = user(prompt)
        for _ in range(MAX_TURNS):
            async with post(json=base | {"messages": messages}) as response:
                message = json.loads(await response.read())["choices"][0]["message"]
            if save:
                await save(message)
            if not message.get("tool_calls"):
                return str(message["content"])
            messages.append(message)
            for call in message["tool_calls"]:
                result = await setup.tools.lookup(**json.loads(call["function"]["arguments"]))
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
                if save:
                    await save(messages[-1])
        raise RuntimeError("too many turns")

    async def stream(prompt: str) -> AsyncIterator[str]:
        async with post(json=base | {"messages": user(prompt), "stream": True}) as response:
            async for line in response.content:
                if line.startswith(b"data: {"):
                    for choice in json.loads(line[6:])["choices"]:
                        yield choice["delta"].get("content") or ""

    return Peer(run, stream)


def bare_loop(create: Callable[..., Awaitable[Any]], tools: Toolbox) -> Peer:
    """The least an agent can do around an OpenAI-shaped `create` call."""

    async def run(prompt: str) -> str:
        messages = user(prompt)
        for _ in range(MAX_TURNS):
            message = (await create(messages=messages, tools=tools.schemas)).choices[0].message
            if not message.tool_calls:
                return str(message.content)
            calls: list[Any] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.function.name, "arguments": call.function.arguments},
                }
                for call in message.tool_calls
            ]
            messages.append({"role": "assistant", "content": None, "tool_calls": calls})
            for call in calls:
                result = await tools.lookup(**json.loads(call["function"]["arguments"]))
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        raise RuntimeError("too many turns")

    async def stream(prompt: str) -> AsyncIterator[str]:
        options = {"stream": True, "stream_options": {"include_usage": True}}
        async for chunk in await create(messages=user(prompt), tools=tools.schemas, **options):
            for choice in chunk.choices:
                yield choice.delta.content or ""

    return Peer(run, stream)


def openai_sdk(setup: Setup) -> Peer:
    from openai import AsyncOpenAI

    client = AsyncOpenAI(base_url=setup.url, api_key=KEY)
    setup.cleanup.push_async_callback(client.close)
    return bare_loop(partial(client.chat.completions.create, model=MODEL), setup.tools)


def litellm_loop(setup: Setup) -> Peer:
    import litellm

    create = partial(litellm.acompletion, model=f"openai/{MODEL}", api_base=setup.url, api_key=KEY)
    return bare_loop(create, setup.tools)


def pydantic_ai_model(wire: str, url: str) -> Any:
    if wire == "anthropic":
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        anthropic = AnthropicProvider(base_url=url.removesuffix("/v1"), api_key=KEY)
        return AnthropicModel(MODELS[wire], provider=anthropic, settings={"max_tokens": 4096})
    if wire == "gemini":
        from pydantic_ai.models.google import GoogleModel
        from pydantic_ai.providers.google import GoogleProvider

        return GoogleModel(MODELS[wire], provider=GoogleProvider(base_url=url, api_key=KEY))
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    kind = OpenAIResponsesModel if wire == "openai" else OpenAIChatModel
    return kind(MODELS.get(wire, MODEL), provider=OpenAIProvider(base_url=url, api_key=KEY))


def pydantic_ai(setup: Setup, wire: str = "chat") -> Peer:
    from pydantic_ai import Agent, UsageLimits

    agent = Agent(pydantic_ai_model(wire, setup.url), tools=setup.tools.functions)
    limits = UsageLimits(request_limit=MAX_TURNS)

    async def run(prompt: str) -> str:
        return str((await agent.run(prompt, usage_limits=limits)).output)

    async def stream(prompt: str) -> AsyncIterator[str]:
        async with agent.run_stream(prompt) as result:
            async for text in result.stream_text(delta=True, debounce_by=None):
                yield text

    return Peer(run, stream)


def openai_agents(setup: Setup) -> Peer:
    from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool
    from openai import AsyncOpenAI

    model = OpenAIChatCompletionsModel(MODEL, AsyncOpenAI(base_url=setup.url, api_key=KEY))
    agent = Agent("bench", model=model, tools=[function_tool(f) for f in setup.tools.functions])

    async def run(prompt: str) -> str:
        return str((await Runner.run(agent, prompt, max_turns=MAX_TURNS)).final_output)

    async def stream(prompt: str) -> AsyncIterator[str]:
        async for event in Runner.run_streamed(agent, prompt).stream_events():
            is_raw = event.type == "raw_response_event"
            if is_raw and event.data.type == "response.output_text.delta":
                yield event.data.delta

    return Peer(run, stream)


async def langgraph_sqlite(setup: Setup) -> Peer:
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    saver = AsyncSqliteSaver.from_conn_string(database(setup))
    return langchain(setup, await setup.cleanup.enter_async_context(saver))


def langchain(setup: Setup, saver: Any = None) -> Peer:
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    options: dict[str, Any] = {"base_url": setup.url, "api_key": KEY, "stream_usage": True}
    model = ChatOpenAI(model=MODEL, **options)
    agent: Any = create_agent(model, setup.tools.functions, checkpointer=saver)

    def config() -> Any:
        return {"recursion_limit": 2 * MAX_TURNS, "configurable": {"thread_id": uuid.uuid4().hex}}

    async def run(prompt: str) -> str:
        state = await agent.ainvoke({"messages": user(prompt)}, config())
        return str(state["messages"][-1].content)

    async def stream(prompt: str) -> AsyncIterator[str]:
        async for chunk, _ in agent.astream(
            {"messages": user(prompt)}, config(), stream_mode="messages"
        ):
            yield chunk.content

    return Peer(run, stream)


def agno(setup: Setup) -> Peer:
    from agno.agent import Agent
    from agno.models.openai import OpenAIChat

    model = OpenAIChat(id=MODEL, base_url=setup.url, api_key=KEY)
    agent: Any = Agent(model=model, tools=list(setup.tools.functions), telemetry=False)

    async def run(prompt: str) -> str:
        return str((await agent.arun(prompt)).content)

    async def stream(prompt: str) -> AsyncIterator[str]:
        async for event in agent.arun(prompt, stream=True):
            if event.event == "RunContent":
                yield event.content or ""

    return Peer(run, stream)


async def toolnexus(setup: Setup) -> Peer:
    from toolnexus import create_client, create_toolkit, define_tool

    tools = [define_tool(function) for function in setup.tools.functions]
    toolkit = await create_toolkit(extra_tools=tools, builtins=False)
    client = create_client(
        base_url=setup.url, style="openai", model=MODEL, api_key=KEY, max_turns=MAX_TURNS
    )

    async def run(prompt: str) -> str:
        return str((await client.run(prompt, toolkit)).text)

    async def stream(prompt: str) -> AsyncIterator[str]:
        async for event in client.stream(prompt, toolkit):
            if event["type"] == "text":
                yield event["delta"]

    return Peer(run, stream)


async def andy(setup: Setup, provider: str = "openai-compatible", model: str = MODEL) -> Peer:
    """A new agent per run, with room enough that it sends the same history as the peers."""
    from andy_engine import AndyContainer, Settings, TextDelta

    settings = Settings(provider=provider, model=model, base_url=setup.url, api_key=KEY)
    container = AndyContainer(settings=settings, tools=setup.tools.functions)
    await setup.cleanup.enter_async_context(container.lifespan())
    agent = partial(container.agent, max_turns=2 * MAX_TURNS, max_context_tokens=1_000_000)

    async def run(prompt: str) -> str:
        return str((await agent().process_message(prompt)).response)

    async def stream(prompt: str) -> AsyncIterator[str]:
        async for event in agent().stream(prompt):
            if isinstance(event, TextDelta):
                yield event.text

    return Peer(run, stream)


async def andy_session(setup: Setup, is_postgres: bool = False) -> Peer:
    """A new session per run."""
    from andy_engine import AndyContainer, Settings, TextDelta

    store = os.environ["BENCH_POSTGRES"] if is_postgres else f"sqlite:///{database(setup)}"
    settings = Settings(model=MODEL, base_url=setup.url, api_key=KEY, store=store)
    container = AndyContainer(settings=settings, tools=setup.tools.functions)
    await setup.cleanup.enter_async_context(container.lifespan())
    new = partial(container.sessions().open, max_turns=2 * MAX_TURNS, max_context_tokens=1_000_000)

    async def run(prompt: str) -> str:
        return str((await (await new()).run(prompt)).response)

    async def stream(prompt: str) -> AsyncIterator[str]:
        async for event in (await new()).stream(prompt):
            if isinstance(event, TextDelta):
                yield event.text

    return Peer(run, stream)


class Entry(NamedTuple):
    build: Callable[[Setup], Peer | Awaitable[Peer]]
    requirements: str  # "." is the project in the current folder


PEERS = {
    "floor": Entry(floor, "aiohttp==3.14.5"),
    "openai-sdk": Entry(openai_sdk, "openai==3.76.1"),
    "litellm": Entry(litellm_loop, "litellm"),
    "pydantic-ai": Entry(pydantic_ai, "pydantic-ai-slim[openai]==2.82.0"),
    "openai-agents": Entry(openai_agents, "openai-agents==0.28.0"),
    "langchain": Entry(langchain, "langchain==1.7.1 langchain-openai==1.8.11"),
    "agno": Entry(agno, "agno==3.1.10 openai==3.76.1"),
    "toolnexus": Entry(toolnexus, "toolnexus==0.21.0"),
    "andy": Entry(andy, "."),
    "andy-litellm": Entry(partial(andy, provider="litellm", model=f"openai/{MODEL}"), "."),
    "floor-sqlite": Entry(floor_sqlite, "aiohttp==3.14.5"),
    "floor-postgres": Entry(floor_postgres, "aiohttp==3.14.5 psycopg[binary]"),
    "langgraph-sqlite": Entry(
        langgraph_sqlite, "langchain==1.7.1 langchain-openai==1.8.11 langgraph-checkpoint-sqlite"
    ),
    "andy-sqlite": Entry(andy_session, "."),
    "andy-postgres": Entry(partial(andy_session, is_postgres=True), ".[postgres]"),
}
for wire, extra in zip(MODELS, ("openai", "anthropic", "google"), strict=True):
    PEERS[f"andy-{wire}"] = Entry(partial(andy, provider=wire, model=MODELS[wire]), ".")
    PEERS[f"pydantic-ai-{wire}"] = Entry(
        partial(pydantic_ai, wire=wire), f"pydantic-ai-slim[{extra}]==2.82.0"
    )
