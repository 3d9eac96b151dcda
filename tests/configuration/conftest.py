import asyncio
import json
import sys
from contextlib import AsyncExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
from aiohttp import web

from andy_engine.cli.choices import Choices
from andy_engine.cli.setup import Launch
from andy_engine.cli.workspace import Workspace


@pytest.fixture
def own(isolated, folder, tmp_path, monkeypatch):
    """The user's configuration folder."""
    monkeypatch.chdir(folder)
    monkeypatch.setenv("ANDY_LOCAL_FILES", "true")  # so that what a launch sets is undone
    monkeypatch.setenv("ANDY_CONFIG_DIRECTORY", str(own := tmp_path / "home/config"))
    own.mkdir(parents=True)
    return own


@pytest.fixture
async def start(own):
    """Opens a workspace, in a folder that is trusted unless it is told otherwise."""
    async with AsyncExitStack() as stack:

        async def start(**choices):
            workspace = Workspace(Launch(Choices(**{"trust": True} | choices)))
            await stack.enter_async_context(workspace.opened())
            return workspace

        yield start


@pytest.fixture
async def endpoint():
    """Lists its `models`, and answers a chat with the name of the model that was asked."""
    state = SimpleNamespace(
        models=["big", "small"], keys=[], status=200, may_answer=asyncio.Event()
    )
    state.may_answer.set()

    async def models(request):
        state.keys.append(request.headers.get("Authorization", "").removeprefix("Bearer "))
        await state.may_answer.wait()
        listed = {"data": [{"id": name} for name in state.models]}
        refusal = {"error": {"message": f"[red]No such key: {state.keys[-1]}[/nope]"}}
        return web.json_response(listed if state.status == 200 else refusal, status=state.status)

    async def chat(request):
        message = {
            "role": "assistant",
            "content": f"I am {(body := await request.json())['model']}.",
        }
        part = "delta" if body.get("stream") else "message"
        reply = {"choices": [{"index": 0, part: message, "finish_reason": "stop"}]}
        if not body.get("stream"):
            return web.json_response(reply)
        events = f"data: {json.dumps(reply)}\n\ndata: [DONE]\n\n"
        return web.Response(text=events, content_type="text/event-stream")

    app = web.Application()
    app.add_routes([web.get("/v1/models", models), web.post("/v1/chat/completions", chat)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.05, handler_cancellation=True)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    state.url = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    yield state
    await runner.cleanup()


@pytest.fixture
def mcp_command(tmp_path):
    """Starts a real server, whose one tool gives its environment."""
    tools = [{"name": "env", "inputSchema": {"type": "object"}}]
    (plan := tmp_path / "plan.json").write_text(json.dumps({"tools": tools}))
    return [sys.executable, str(Path(__file__).parents[1] / "support/raw_mcp.py"), str(plan)]
