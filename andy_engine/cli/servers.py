"""The subcommands that wait for others to call: HTTP, a worker, MCP."""

import asyncio
import logging
import os
import secrets
import signal
import socket
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from andy_engine import AndyContainer
from andy_engine.cli.choices import COMPLETED, Choices, UsageError
from andy_engine.cli.setup import Launch

OWNER = "owner"


async def serve(choices: Choices, host: str, port: int) -> int:
    from andy_engine.web import create_router  # first, since it says if the extra is missing

    # isort: split
    from fastapi import FastAPI, HTTPException, Request

    setup, container = _for_sessions(choices)
    if container.settings().temporal_address is None:
        setup.require_model()
    token = _token(container)

    async def authenticate(request: Request) -> str:
        if not carries(request, token):
            raise HTTPException(401, "Send the bearer token.", {"WWW-Authenticate": "Bearer"})
        return OWNER

    app = FastAPI(title="Andy", openapi_url=None)
    agent = setup.definition(container)
    router = create_router(container, authenticate=authenticate, agent=agent, show_errors=True)
    app.include_router(router)
    async with container.lifespan():
        await listen(app, host, port, container.settings().drain_timeout)
    return COMPLETED


async def work(choices: Choices) -> int:
    from andy_engine.workers import run_worker

    setup, container = _for_sessions(choices)
    setup.require_model()
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    await run_worker(container, stop)
    return COMPLETED


async def serve_mcp(choices: Choices, as_agent: bool, host: str, port: int | None) -> int:
    from andy_tools.mcp.serving import Caller, McpServer

    setup = begin(choices)
    container = setup.container(with_servers=False)  # the folder's mcp.json may name this command
    async with container.lifespan():
        tools: Any = container.tool_executor()
        if as_agent:
            setup.require_model()
            agent = container.agent(**setup.agent_options(container))
            tools = [agent.as_tool(description=f"Give a task to an agent in {setup.folder.name}.")]
        if port is None:  # whoever started this process owns the machine
            await McpServer(tools, skills=container.skills(), caller_approves=True).run_stdio()
            return COMPLETED
        token = _token(container)
        server = McpServer(
            tools,
            skills=container.skills(),
            authenticate=lambda request: Caller(OWNER) if carries(request, token) else None,
        )
        await listen(server, host, port, container.settings().drain_timeout)
    return COMPLETED


async def serve_editor(choices: Choices) -> int:
    from andy_engine.acp import serve_acp

    def workspace(folder: Path) -> tuple[AndyContainer, dict[str, Any]]:
        os.chdir(folder)  # an editor starts us anywhere, and its folder is the one to trust or not
        container = (setup := begin(choices)).container()
        return container, {"agent": setup.definition(container), **setup.options(container)}

    await serve_acp(workspace)
    return COMPLETED


def begin(choices: Choices) -> Launch:
    levels = {"quiet": logging.ERROR, "default": logging.WARNING, "verbose": logging.INFO}
    logging.basicConfig(level=logging.ERROR)
    logging.getLogger("andy").setLevel(levels[choices.log_level])
    (setup := Launch(choices)).warn_of_ignored_files()
    return setup


def _for_sessions(choices: Choices) -> tuple[Launch, AndyContainer]:
    """A server and its workers must define the same agent."""
    container = (setup := begin(choices)).container(with_tools=False)
    if not container.agents():
        options = setup.options(container) | {"enable_delegation": False, "system_prompt": ""}
        container.agents.override({"default": options})
    return setup, container


def _token(container: AndyContainer) -> str:
    if (chosen := container.settings().serve_token) is not None:
        return chosen.get_secret_value()
    print(f"Bearer token: {(token := secrets.token_urlsafe(32))}", file=sys.stderr, flush=True)
    return token


def carries(request: Any, token: str) -> bool:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    return scheme.lower() == "bearer" and secrets.compare_digest(
        given.strip().encode(), token.encode()
    )


async def listen(app: Any, host: str, port: int, drain: float, path: str = "") -> None:
    import uvicorn

    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise UsageError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from None
    server = uvicorn.Server(
        uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=int(drain) + 5)
    )
    # uvicorn would raise the signal again once it had stopped, before the container could close.
    server.capture_signals = nullcontext  # type: ignore[assignment, method-assign]
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, server.handle_exit, number, None)
    with listener:
        address = f"http://{host}:{listener.getsockname()[1]}{path}"
        print(f"Listening on {address}", file=sys.stderr, flush=True)
        await server.serve([listener])
    if not server.started:
        raise UsageError("The server did not start.")
