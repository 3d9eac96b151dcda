"""What a type checker must accept, and on each line marked `# wrong`, refuse. It is never run."""

from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Literal, assert_type

from pydantic import BaseModel, SecretStr

from andy_engine import (
    AgentDefinition,
    AndyContainer,
    Budget,
    ContinuationProgress,
    Event,
    ModelSettings,
    RunInfo,
    RunScope,
    Settings,
    SimpleAgent,
    SimpleAgentResult,
    TextDelta,
)
from andy_engine.sessions import Session
from andy_tools import Tool, ToolContext, ToolRegistry, tool


class Verdict(BaseModel):
    refund: bool


@dataclass
class Deps:
    name: str


@tool(effect="read")
async def orders(context: ToolContext[Deps], limit: int = 10) -> list[str]:
    print(context.deps.nmae)  # wrong
    return [assert_type(context.deps, Deps).name][:limit]


@tool
def add(a: int, b: int) -> int:
    return a + b


class Service:
    @tool(effect="read")
    def find(self, key: str) -> float:
        return len(key)


def prompt(run: RunInfo[Deps]) -> str:
    return assert_type(run.deps, Deps).name


def listen(event: Event) -> None:
    print(event.kind)


support = AgentDefinition("support", output_type=Verdict, system_prompt=prompt)
container = AndyContainer(tools=[orders, add], agents=[support])
tools: list[Tool] = [orders, add]


async def tools_keep_their_signatures() -> None:
    assert_type(await orders(ToolContext(deps=Deps("ada"))), list[str])
    assert_type(add(1, b=2), int)
    assert_type(Service().find("a"), float)
    ToolRegistry([orders, add, Service().find])
    add("1", 2)  # wrong
    add(1)  # wrong
    Service().find(1)  # wrong
    tool(effect="reed")  # wrong


async def outputs_have_their_types() -> None:
    assert_type((await container.agent(support).process_message("?")).output, Verdict | None)
    assert_type(
        container.agent(output_type=list[int]).process_message_sync("?").output, list[int] | None
    )
    assert_type(container.agent(output_type=int | str), SimpleAgent[int | str])
    assert_type(container.agent(output_type=Literal["a", "b"]), SimpleAgent[Literal["a", "b"]])
    assert_type(container.agent(max_turns=3), SimpleAgent[None])
    parts = container.llm_provider(), container.tool_registry(), container.tool_executor()
    assert_type(SimpleAgent(*parts, output_type=Verdict), SimpleAgent[Verdict])
    session = await container.sessions().owned_by("ada").open("chat", agent=support)
    assert_type((await session.run("?")).output, Verdict | None)
    assert_type(await session.answer("id", approve=True), SimpleAgentResult[Verdict])
    assert_type(await (await session.submit("?")).result(), SimpleAgentResult[Verdict] | None)
    print((await session.run("?")).output.refund)  # wrong


async def bare_annotations_still_hold() -> tuple[SimpleAgent, Session, SimpleAgentResult]:
    agent = container.agent(support)
    return agent, await container.sessions().open(agent=support), await agent.process_message("?")


async def the_last_event_narrows() -> None:
    async for event in container.agent(support).stream("?"):
        listen(event)
        if isinstance(event, TextDelta):
            print(event.result)  # wrong
        if event.kind == "completed":
            assert_type(event.result.output, Verdict | None)
        if isinstance(event, ContinuationProgress) and event.result is not None:
            assert_type(event.result.output, Verdict | None)


async def options_are_checked() -> None:
    container.agent(model="fast", thinking="low", system_prompt=lambda run: f"Hi {run.owner}")
    container.agent(max_turn=10)  # wrong
    container.agent(max_turns="ten")  # wrong
    container.agent(support, thinking="very")  # wrong
    container.agent(system_prompt=lambda: "Hi")  # wrong
    AgentDefinition("a", system_promt="Hi")  # wrong
    AgentDefinition("a", budget=100)  # wrong
    await container.sessions().open("s", max_turn=10)  # wrong
    await container.sessions().owned_by("ada").open("s", enable_planning="yes")  # wrong
    await (await container.sessions().get("s")).configure(modle="fast")  # wrong
    await container.agent().process_message("?", owner=1.5)  # wrong
    Budget(key="acme", period="week")  # wrong
    RunScope(budget=5)  # wrong
    container.agent.override(container.agent)


def settings_are_checked() -> None:
    settings = Settings(
        model="fast",
        models={"fast": {"model": "m"}, "slow": ModelSettings(model="m", api_key="key")},
        store="sqlite://",
        working_directory=".",
        tool_timeout=timedelta(minutes=1),
        permissions={"deny": ["run_shell"]},
    )
    assert_type(settings.store, SecretStr | None)
    assert_type(settings.working_directory, Path | None)
    Settings(modle="m")  # wrong
    Settings(max_retries="three")  # wrong
    Settings(api_key=5)  # wrong
    Settings(provider="opneai")  # wrong
    ModelSettings(api_kye="key")  # wrong
