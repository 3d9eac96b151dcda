import asyncio
import inspect
import json
import shutil
from contextlib import AsyncExitStack, asynccontextmanager

import aiohttp
import pytest
import pytest_asyncio
from fastapi import FastAPI, Request
from playwright.async_api import async_playwright, expect

from andy_engine import AndyContainer, Settings
from andy_engine.testing import ScriptedProvider
from andy_engine.web import create_router
from tests.support.agents import look
from tests.support.asgi import serving
from tests.support.needs import need


class Replica:
    def __init__(self, url, http, container, stack):
        self.url, self._http, self.container, self.stop = url, http, container, stack.aclose

    async def __call__(self, method, path, body=None, user="ada", **options):
        headers = {"X-User": user} if user else {}
        async with self._http.request(
            method,
            self.url + path,
            json=body,
            headers=headers | options.pop("headers", {}),
            **options,
        ) as reply:
            text = await reply.text()
            return reply.status, json.loads(text) if "json" in reply.content_type and text else text

    async def say(self, text, wait=True, session="s", user="ada"):
        return (
            await self("POST", f"/sessions/{session}/messages?wait={wait}", {"text": text}, user)
        )[1]

    async def reaches(self, status):
        async with asyncio.timeout(30):
            while (state := (await self("GET", "/sessions/s"))[1]).get("status") != status:
                await asyncio.sleep(0.02)
        return state

    @asynccontextmanager
    async def events(self, after=None):
        """Yields a function that reads on to an event of some kind, as (id, event) pairs."""
        headers = {"X-User": "ada"} | ({} if after is None else {"Last-Event-ID": str(after)})
        async with self._http.get(f"{self.url}/sessions/s/events", headers=headers) as reply:

            async def read_to(kind):
                found = []
                while not found or found[-1][1]["kind"] != kind or found[-1][1]["origin"]:
                    frame = await reply.content.readuntil(b"\n\n")
                    assert frame, found
                    fields = dict(
                        line.split(": ", 1) for line in frame.decode().strip().split("\n")
                    )
                    if "data" in fields:
                        found.append((fields.get("id"), json.loads(fields["data"])))
                return found

            yield read_to


@pytest.fixture
async def replica():
    async with AsyncExitStack() as everything:
        http = await everything.enter_async_context(
            aiohttp.ClientSession(read_bufsize=1 << 22, timeout=aiohttp.ClientTimeout(60))
        )

        async def start(
            steps=(),
            tools=(look,),
            settings=None,
            options=None,
            agents=None,
            listeners=(),
            telemetry=None,
            **router,
        ):
            if telemetry and "telemetry" not in inspect.signature(FastAPI).parameters:
                pytest.skip("this FastAPI makes no spans for requests")
            llm = steps if hasattr(steps, "complete") else ScriptedProvider(steps)
            container = AndyContainer(
                settings=Settings(**{"drain_timeout": 0} | (settings or {})),
                tools=tools,
                llm_provider=llm,
                agents=agents or {"a": options or {}},
                listeners=listeners,
            )

            def user(request: Request):
                return request.headers.get("X-User")

            app = FastAPI(lifespan=lambda _: container.lifespan(), telemetry=telemetry)
            app.include_router(
                create_router(container, authenticate=user, **{"agent": "a"} | router)
            )
            stack = await everything.enter_async_context(AsyncExitStack())
            return Replica(
                await stack.enter_async_context(serving(lambda _: app)), http, container, stack
            )

        yield start


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    chromium = need(shutil.which("chromium"), "Chromium")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    expect.set_options(timeout=30_000)
    async with async_playwright() as driver:
        yield await driver.chromium.launch(executable_path=chromium, args=quiet)
