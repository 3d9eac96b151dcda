import gc
import os
import shutil
from contextlib import AsyncExitStack

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from andy_engine import AndyContainer, Settings
from andy_engine.testing import FakeClock
from tests.support.agents import look
from tests.support.needs import need
from tests.support.postgres import Postgres, programs
from tests.support.server import ModelServer

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# Hypothesis would also draw the literals of whichever of our modules are imported by then, so a
# test's examples would change with its place in the suite. It has no setting for this.
providers._get_local_constants = providers.Constants

# Many images set this, and then each program that a test starts would compile Andy afresh.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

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
    "responses": lambda server: {"provider": "openai", "model": "gpt-5.6", "base_url": server.url},
    "messages": lambda server: {
        "provider": "anthropic",
        "model": "claude-opus-5-5",
        "base_url": server.root,
    },
    "generate": lambda server: {
        "provider": "gemini",
        "model": "gemini-3.8-flash",
        "base_url": f"{server.root}/v1beta",
    },
}


@pytest.hookimpl(wrapper=True, optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Many tests wait for a server or a timer, so spare workers keep the cores busy."""
    return (yield) + 2


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is imported here lives to the end, so the garbage collector need never look at it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(10_000)
        gc.enable()


def pytest_unconfigure():
    gc.freeze()  # or Python walks the whole heap several times as it exits


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """No test sees the developer's settings, keys or files."""
    for name in list(os.environ):
        if name.startswith("ANDY_") or name.endswith(("_API_KEY", "_API_BASE", "_BASE_URL")):
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("ANDY_DATA_DIRECTORY", str(tmp_path / "data"))


@pytest.fixture(scope="session")
def postgres():
    need(programs(), "PostgreSQL")
    with Postgres(fsync=False) as server:
        yield server


@pytest.fixture
def git():
    need(shutil.which("git"), "git")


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


@pytest.fixture
def folder(tmp_path):
    """A working directory, with a sibling that is outside it."""
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/marker.txt").write_text("outside marker\n")
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
async def builtins(folder, tmp_path):
    """Builds a function that calls a built-in tool as a model would."""
    async with AsyncExitStack() as stack:

        async def build(overrides=None, **permissions):
            chosen = Settings(
                builtin_tools=["*", "edit_notebook"],
                working_directory=folder,
                permissions=permissions,
            )
            container = AndyContainer(settings=chosen, **overrides or {})
            await stack.enter_async_context(container.lifespan())
            return lambda name, /, **arguments: container.tool_executor().execute(name, arguments)

        yield build


@pytest.fixture
async def use(builtins):
    """Every built-in tool, allowed by name."""
    return await builtins(allow=["*"])
