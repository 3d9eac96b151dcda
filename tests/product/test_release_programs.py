"""Programs that worked on the first release, where a later feature could get in their way."""

import json

import pytest

from andy_engine import AndyContainer, Settings
from andy_engine.testing import ScriptedProvider
from andy_tools import File, tool
from tests.support.agents import PDF, WAV
from tests.support.server import Fail
from tests.support.wire import Say


@pytest.mark.parametrize(
    "file, refusal",
    [
        (File(WAV, "audio/wav"), "audio input is not supported"),
        (File(PDF, "application/pdf"), "unsupported content[].type"),
    ],
    ids=["audio", "pdf"],
)
async def test_a_tools_file_does_not_end_a_run_on_a_server_that_answers_it_with_500(
    server, connect, file, refusal
):
    """The first release put an MCP tool's file into words, so such a server never met one."""

    def text_only(body):
        return Fail(500, refusal) if "would not accept" not in json.dumps(body) else "ok"

    server.script(Say(calls=[("c", "fetch", {})]))
    server.always = text_only
    agent = await connect([tool(lambda: file, name="fetch", effect="read")])
    assert (await agent.process_message("Go")).response == "ok"


async def test_stats_always_gives_the_sessions_own_usage(clock):
    settings, llm = Settings(store="sqlite://"), ScriptedProvider(["Hello."])
    async with (
        container := AndyContainer(settings=settings, llm_provider=llm, clock=clock)
    ).lifespan():
        used = (await (session := await container.sessions().open()).run("Hi")).usage
        clock.advance(30 * 86_400)
        shown = (await session.submit("/stats", commands=True)).output
    assert f"{used.input_tokens} tokens in, {used.output_tokens} out" in shown
