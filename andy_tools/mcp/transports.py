"""The streams to a server: a child's pipes, or HTTP."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2

from andy_tools.mcp import sdk
from andy_tools.mcp.config import ServerConfig
from andy_tools.support.child import MAX_LINE_BYTES, Child

_CONNECT_SECONDS = 30


@asynccontextmanager
async def over_pipes(child: Child, on_end: Callable[[], None]) -> AsyncIterator[Any]:
    """The SDK's own hides its process, and leaves behind what a server that exited had started."""
    received, incoming = anyio.create_memory_object_stream[sdk.SessionMessage | Exception]()
    outgoing, unsent = anyio.create_memory_object_stream[sdk.SessionMessage]()

    async def receive() -> None:
        with received, suppress(ValueError, OSError, anyio.BrokenResourceError):
            async for line in child.stdout:
                with suppress(ValueError):  # servers print banners
                    text = line.decode(errors="replace")
                    message = sdk.types.jsonrpc_message_adapter.validate_json(text, by_name=False)
                    await received.send(sdk.SessionMessage(message))
        on_end()

    async def send() -> None:
        async for wrapped in unsent:
            text = wrapped.message.model_dump_json(by_alias=True, exclude_unset=True)
            with suppress(OSError):
                child.stdin.write(f"{text}\n".encode())
                await child.stdin.drain()

    pumps = [asyncio.create_task(receive()), asyncio.create_task(send())]
    with received, incoming, outgoing, unsent:
        try:
            yield incoming, outgoing
        finally:
            for pump in pumps:
                pump.cancel()


def http_client(
    config: ServerConfig, auth: httpx2.Auth | None, on_response: Callable[[httpx2.Response], None]
) -> httpx2.AsyncClient:
    async def observe(response: httpx2.Response) -> None:
        on_response(response)

    return httpx2.AsyncClient(
        headers=config.headers,
        auth=auth,
        timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),  # calls have their own
        limits=httpx2.Limits(
            max_connections=None, max_keepalive_connections=20, keepalive_expiry=2
        ),
        event_hooks={"response": [observe]},
    )


def over_http(config: ServerConfig, client: httpx2.AsyncClient) -> AbstractAsyncContextManager[Any]:
    if config.type == "sse":
        return sdk.sse_client(config.url, httpx_client_factory=lambda *_, **__: client)
    return sdk.streamable_http_client(
        config.url,
        http_client=client,
        max_sse_event_size=MAX_LINE_BYTES,
        keep_open_on_network_error=True,
    )
