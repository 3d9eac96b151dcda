"""Features that meet in one run."""

import asyncio
import base64
import json
import os
import runpy
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
import httpx
import pytest
from fastapi import FastAPI

from andy_engine import AndyContainer, Settings
from andy_engine.testing import ScriptedProvider, call
from andy_engine.web import create_inspector
from andy_tools import ToolContext, tool
from tests.conftest import ROUTES
from tests.support.agents import look, policy, until
from tests.support.wire import Say

APP = """
from andy_engine import AgentContinuationPolicy, AndyContainer

policy = AgentContinuationPolicy(max_total_turns=20, max_continuation_windows=5)
agent = {"enable_delegation": True, "max_turns": 2, "continuation_policy": policy}
container = AndyContainer(agents={"clerk": agent})
"""
CLAIMS = """
import os
import signal
from pathlib import Path

from pydantic import BaseModel

from andy_engine import AgentDefinition, AndyContainer, Budget, RunScope
from andy_tools import Deferred, ToolContext


class Settled(BaseModel):
    paid: int


def pay(amount: int):
    with open("bank.log", "a") as bank:
        bank.write(f"paid {amount};")
    os.kill(os.getpid(), signal.SIGKILL)


def audit(context: ToolContext):
    Path("job").write_text(context.call_key)
    return Deferred()


monthly = Budget(max_total_tokens=1_000_000, key="acme", period="month")
desk = AgentDefinition("desk", handoffs=["claims"])
claims = AgentDefinition("claims", output_type=Settled)
container = AndyContainer(
    tools=[pay, audit], agents=[desk, claims], run_scope=lambda run: RunScope(budget=monthly)
)
"""
TOKEN = "t" * 32


@asynccontextmanager
async def andy_serve():
    """Yields a client. The server is killed on the way out."""
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "andy_engine.cli", "serve", "--app=shop:container", "--port=0"),
        "--trust",
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        url = (await process.stderr.readline()).decode().split()[-1]
        headers, timeout = {"Authorization": f"Bearer {TOKEN}"}, aiohttp.ClientTimeout(60)
        async with aiohttp.ClientSession(url, headers=headers, timeout=timeout) as http:
            yield http
    finally:
        process.kill()
        await process.wait()


async def read_on(http, seen, kind):
    """Add the stored events after the last one seen, up to the root's next of that kind."""
    headers = {"Last-Event-ID": str(max(seen))} if seen else {}
    async with http.get("/sessions/s/events", headers=headers) as reply:
        while frame := await reply.content.readuntil(b"\n\n"):
            fields = dict(line.split(": ", 1) for line in frame.decode().strip().split("\n"))
            if "id" in fields:
                assert int(fields["id"]) not in seen
                seen[int(fields["id"])] = event = json.loads(fields["data"])
                if event["kind"] == kind and not event["origin"]:
                    return event
    pytest.fail(f"The stream ended before {kind}.")


async def test_a_childs_mcp_call_is_approved_after_a_checkpoint_and_across_crashes(
    server, monkeypatch
):
    tools = [{"name": name, "inputSchema": {"type": "object"}} for name in ("find", "refund")]
    Path("bank.json").write_text(json.dumps({"tools": tools}))
    command = [str(Path(__file__).parents[1] / "support/raw_mcp.py"), "bank.json"]
    servers = {"bank": {"command": sys.executable, "args": command}}
    Path("mcp.json").write_text(json.dumps({"mcpServers": servers}))
    Path("andy.toml").write_text(
        f'model = "m"\nbase_url = "{server.url}"\nmcp_config = "mcp.json"\n'
        'permissions = {allow = ["bank_find"]}'
    )
    Path("shop.py").write_text(APP)
    monkeypatch.setenv("ANDY_SERVE_TOKEN", TOKEN)

    async def hang(_):
        await asyncio.Event().wait()

    server.script(
        *(Say(calls=[(f"f{n}", "bank_find", {"n": n})]) for n in (1, 2)),
        Say(calls=[("d", "agent", {"task": "Refund A-1"})]),
        Say(calls=[("r", "bank_refund", {"order": "A-1"})]),
        hang,
        "Refunded.",
        "It is done.",
    )
    seen = {}
    async with andy_serve() as http:
        await http.post("/sessions/s/messages", json={"text": "Sort out A-1"})
        (request,) = (await read_on(http, seen, "stopped"))["result"]["pending"]
    assert (request["tool"], request["origin"]) == ("bank_refund", ["agent-1"])
    assert "call refund" not in Path("bank.log").read_text()

    async with andy_serve() as http:
        await http.post(f"/sessions/s/answers/{request['id']}", json={"approve": True})
        await until(lambda: len(server.bodies) == 5)

    async with andy_serve() as http:
        assert (await read_on(http, seen, "completed"))["result"]["response"] == "It is done."
        await read_on(http, whole := {}, "completed")
    assert whole == seen and Path("bank.log").read_text().count("call refund") == 1
    story = [e["call"]["name"] if e["kind"] == "tool_called" else e["kind"] for e in seen.values()]
    assert story.index("checkpoint_created") < story.index("bank_refund") < story.index("agent")


async def test_a_handoff_with_a_file_and_a_stored_budget_outlasts_a_crash_and_a_job(server):
    Path("andy.toml").write_text(
        f'model = "gpt-4o"\nbase_url = "{server.url}"\nstore = "sqlite:///c.db"'
    )
    Path("claims.py").write_text(CLAIMS)
    server.script(
        Say(calls=[("h", "transfer_to_claims", {})]),
        Say(calls=[("p", "pay", {"amount": 50})]),
        Say(calls=[("a", "audit", {})]),
        Say(calls=[("f", "final_answer", {"paid": 50})]),
    )
    first = """
import asyncio
from andy_tools import File
from claims import container

async def main():
    session = await container.sessions().owned_by("ada").open("s", agent="desk")
    await session.run(["Settle this.", File(b"%PDF-1.4 claim", "application/pdf", "claim.pdf")])

asyncio.run(main())
"""
    assert await (await asyncio.create_subprocess_exec(sys.executable, "-c", first)).wait() == -9

    app = runpy.run_path("claims.py")
    async with (container := app["container"]).lifespan():
        session = await container.sessions().owned_by("ada").get("s")
        assert await session.last_result() is None
        assert (await session.resume()).pending == (await session.last_result()).pending != ()
        for _ in range(2):
            await session.complete(Path("job").read_text(), "clean")

        result, state = await session.last_result(), await session.state()
        assert (result.agent, result.output) == ("claims", app["Settled"](paid=50))
        assert Path("bank.log").read_text() == "paid 50;"
        assert all(base64.b64encode(b"%PDF-1.4 claim").decode() in str(b) for b in server.bodies)
        assert (
            (await container.budgets().balance(app["monthly"])).spent.total_tokens
            == state.usage.total_tokens
            > 0
        )
        for format in ("markdown", "full-markdown"):
            text = await session.export(format)
            assert "claim.pdf" in text and "may have taken effect" in text and "ailed" not in text

        (site := FastAPI()).include_router(create_inspector(container, authorize=lambda: True))
        async with httpx.AsyncClient(
            transport=httpx.ASGITransport(site), base_url="http://x"
        ) as http:
            rows = (await http.get("/api/timeline?id=web/ada/s")).json()["entries"]
        assert {"handed_off", "run_resumed", "job_started"} <= {
            row["entry"]["kind"] for row in rows
        }

        await session.clear()
        assert await session.last_result() is None


@pytest.mark.parametrize(
    "first, second", [("anthropic", "direct"), ("gemini", "anthropic"), ("direct", "gemini")]
)
async def test_reasoning_goes_back_only_to_the_model_that_wrote_it(server, first, second):
    models = {name: ROUTES[name](server) | {"api_key": "k"} for name in (first, second)}
    thought = Say(calls=[("c", "look", {"key": "a"})], thinking="Ponder", signature="U0lHTkVE")
    server.script(thought, "One.", "Two.", "Three.")
    for model in (first, second, first):
        container = AndyContainer(settings=Settings(models=models), tools=[look])
        async with container.lifespan():
            session = await container.sessions().open("s")
            await session.configure(model=model)
            assert (await session.run("Go")).success
    mark = b"Ponder" if first == "direct" else b"U0lHTkVE"
    assert [mark in body for body in server.raw_bodies] == [False, True, False, True]
    assert all(b"value of a" in body for body in server.raw_bodies[1:])


async def test_a_deadline_ends_the_run_and_the_lifespan_its_background_command(clock):
    async def stall(_):
        await until(lambda: Path("pid").exists() and Path("pid").read_text())
        clock.advance(60)
        await asyncio.Event().wait()

    start = call("run_shell", command="echo $$ > pid; sleep 600", background=True)
    llm = ScriptedProvider([start, stall, call("task_output", task_id=1), "Still going."])
    chosen = Settings(builtin_tools=True, permissions={"allow": ["run_shell"]})
    container = AndyContainer(settings=chosen, llm_provider=llm, clock=clock)
    async with container.lifespan():
        agent = container.agent(continuation_policy=policy(max_elapsed_time=60))
        stopped = await agent.process_message("Build")
        assert stopped.stop_reason == "continuation_time_exceeded" and "task 1" in stopped.response
        assert (await agent.process_message("And now?")).success
        assert "[running]" in llm.requests[-1].messages[-1].result.text
    with pytest.raises(ProcessLookupError):
        os.kill(int(Path("pid").read_text()), 0)


async def test_an_approved_call_never_runs_without_the_values_that_its_run_began_with():
    users = []

    @tool(needs_approval=True)
    def refund(context: ToolContext):
        users.append(context.values["user"])

    container = AndyContainer(tools=[refund], llm_provider=ScriptedProvider([call("refund"), "ok"]))
    async with container.lifespan():
        session = await container.sessions().open()
        (request,) = (await session.run("Go", values={"user": "ada"})).pending
        with pytest.raises(ValueError, match=r"values\['user'\]"):
            await session.answer(request.id, approve=True)
        await session.answer(request.id, approve=True, values={"user": "ada"})
    assert users == ["ada"]
