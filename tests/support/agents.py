"""Short ways to build an agent and look at what it did."""

import asyncio
import json

from andy_engine import (
    AgentContinuationPolicy,
    AndyContainer,
    AssistantMessage,
    Notice,
    Settings,
    ToolMessage,
    UserMessage,
)
from andy_engine.testing import ScriptedProvider
from andy_tools import tool
from tests.support.wire import require_paired

PNG = b"\x89PNG\r\n\x1a\n" + b"\0" * 32
PDF = b"%PDF-1.4\n1 0 obj << /Type /Page >> endobj\n%%EOF\n"
WAV = b"RIFF\0\0\0\0WAVEfmt " + b"\1" * 40


@tool(effect="read")
async def look(key: str) -> str:
    """Look something up."""
    return f"value of {key}"


def policy(total=100, windows=50, **fields):
    return AgentContinuationPolicy(
        max_total_turns=total, max_continuation_windows=windows, **fields
    )


def scripted(steps, tools=(look,), *, settings=None, clock=None, **options):
    """Return an agent and its scripted model."""
    llm = steps if hasattr(steps, "complete") else ScriptedProvider(steps)
    container = AndyContainer(settings=Settings(**settings or {}), tools=tools, llm_provider=llm)
    if clock is not None:
        container.clock.override(clock)
    return container.agent(**options), llm


def collect(signal):
    events = []
    signal.subscribe(events.append)
    return events


def kinds(events):
    return [event.kind for event in events]


def results(request):
    return [m.result for m in request.messages if isinstance(m, ToolMessage)]


def notices(request):
    return [m.topic for m in request.messages if isinstance(m, Notice)]


def user_texts(request):
    return [m.text for m in request.messages if isinstance(m, UserMessage)]


def visible_text(request):
    return "\n".join(
        m.result.text if isinstance(m, ToolMessage) else m.text for m in request.messages
    )


def entries(agent, kind):
    found = json.loads(agent.export_transcript())["entries"]
    return [e for e in found if kind in (None, e["kind"])]


def assert_paired(request):
    require_paired(
        (
            [call.key for call in m.tool_calls] if isinstance(m, AssistantMessage) else [],
            [m.call_key] if isinstance(m, ToolMessage) else [],
        )
        for m in request.messages
    )


def assert_round_trips(agent):
    """A restored transcript is the same journal, plus one activation."""
    text = agent.export_transcript()
    copy, _ = scripted([])
    copy.restore_transcript(text)
    *restored, activation = json.loads(copy.export_transcript())["entries"]
    assert restored == json.loads(text)["entries"]
    assert activation["kind"] == "activation"
    assert copy.current_plan == agent.current_plan


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.001)


async def reaches(session, status):
    async with asyncio.timeout(30):
        while (await session.info()).status != status:
            await asyncio.sleep(0.01)
