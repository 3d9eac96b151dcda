"""An HTTP session for each event loop, closed when that loop ends."""

import asyncio
from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import aiohttp


class HttpSessions:
    def __init__(self) -> None:
        self._open: dict[
            asyncio.AbstractEventLoop, tuple[aiohttp.ClientSession, AsyncGenerator[object, None]]
        ] = {}

    async def get(self) -> "aiohttp.ClientSession":
        loop = asyncio.get_running_loop()
        if loop not in self._open:
            keeper = self._keep(loop)
            self._open[loop] = await anext(keeper), keeper
        return self._open[loop][0]

    async def aclose(self) -> None:
        if (found := self._open.get(asyncio.get_running_loop())) is not None:
            await found[1].aclose()

    async def _keep(
        self, loop: asyncio.AbstractEventLoop
    ) -> "AsyncGenerator[aiohttp.ClientSession, None]":
        import aiohttp

        # asyncio.run closes suspended generators, so this works even without a lifespan.
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=None),
        )
        try:
            yield session
        finally:
            self._open.pop(loop, None)
            await session.close()
