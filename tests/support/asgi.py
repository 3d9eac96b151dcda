"""An ASGI app on loopback."""

import asyncio
import socket
from contextlib import asynccontextmanager, nullcontext

import uvicorn

from tests.support.agents import until


@asynccontextmanager
async def serving(build):
    """`build` makes the app from its own URL, which is yielded."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server = uvicorn.Server(
            uvicorn.Config(build(url), log_config=None, timeout_graceful_shutdown=1)
        )
        server.capture_signals = nullcontext
        task = asyncio.create_task(server.serve([listener]))
        await until(lambda: server.started or task.done())
        try:
            yield url
        finally:
            server.should_exit = True
            await task
