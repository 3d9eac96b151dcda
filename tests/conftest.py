import os
from contextlib import AsyncExitStack

import pytest
from hypothesis import HealthCheck, settings

from andy_engine import AndyContainer, Settings
from andy_engine.testing import FakeClock
from tests.support.agents import look
from tests.support.server import ModelServer

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

ROUTES = {
    "direct": lambda server: {"model": "test-model", "base_url": server.url},
    "openai": lambda server: {
        "provider": "litellm",
        "model": "openai/gpt-4o",
        "base_url": server.url,
    },
    "anthropic": lambda server: {
        "provider": "litellm",
        "model": "anthropic/claude-sonnet-4-5",
        "base_url": server.root,
    },
    "gemini": lambda server: {
        "provider": "litellm",
        "model": "gemini/gemini-2.5-flash",
        "base_url": server.url,
    },
}


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """No test sees the developer's settings, keys or files."""
    for name in list(os.environ):
        if name.startswith("ANDY_") or name.endswith(("_API_KEY", "_API_BASE", "_BASE_URL")):
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
async def server():
    async with ModelServer() as server:
        yield server
    assert server.rejections == []


@pytest.fixture
def route():
    """Parametrise `route` to run a test over other providers and wire formats."""
    return "direct"


@pytest.fixture
async def connect(server, route, clock):
    """Builds agents that talk to `server` over real HTTP."""
    async with AsyncExitStack() as stack:

        async def build(tools=(look,), *, settings=None, via=route, **options):
            chosen = Settings(**ROUTES[via](server) | (settings or {}))
            container = AndyContainer(settings=chosen, tools=tools, clock=clock)
            await stack.enter_async_context(container.lifespan())
            return container.agent(**options)

        yield build
