"""Opening and closing a container's parts."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING

from dependency_injector import providers

from andy_engine.agent import SimpleAgent
from andy_engine.container.agents import AgentBuilder
from andy_engine.container.closers import Closers
from andy_engine.container.sharing import value_of
from andy_engine.container.wiring import Tools
from andy_engine.llm.pool import ProviderPool
from andy_engine.settings import Settings
from andy_tools.builtin.catalogue import BuiltinTools
from andy_tools.executor import ToolExecutor, warn_of_misspelt_rules
from andy_tools.lifecycle import Toolset

if TYPE_CHECKING:
    from andy_tools.mcp.connections import McpConnections
    from andy_tools.plugins import Plugins
    from andy_tools.skills import Skills


async def _close_all(closers: Iterable[Callable[[], Awaitable[None]]]) -> None:
    async with AsyncExitStack() as stack:
        for close in closers:
            stack.push_async_callback(close)


@asynccontextmanager
async def build_lifespan(
    executor: ToolExecutor,
    settings: Settings,
    tools: Callable[[], Tools],
    builtins: BuiltinTools,
    pool: ProviderPool,
    closers: Closers,
    builder: AgentBuilder,
    agent: providers.Factory[SimpleAgent],
    skills: Callable[[], "Skills"],
    plugins: Callable[[], "Plugins"],
    mcp: Callable[[], "McpConnections"],
) -> AsyncIterator[None]:
    if closers.is_open:  # entered again inside itself, as a router does in a host's app
        yield
        return
    async with AsyncExitStack() as stack:
        stack.push_async_callback(pool.aclose)
        stack.callback(executor.close)
        stack.push_async_callback(builtins.aclose)
        for toolset in value_of(tools):
            if isinstance(toolset, Toolset):
                await stack.enter_async_context(toolset._registered(executor.registry))
        stack.push_async_callback(_close_all, closers.of_tools)
        for plugin in settings.plugins:
            await plugins().load(plugin.source, digest=plugin.digest, settings=plugin.settings)
        if settings.skills:
            skills()
        if settings.mcp_config:
            await stack.enter_async_context(mcp())
        stack.push_async_callback(_close_all, closers.of_runs)  # runs stop before their tools close
        await pool.load_facts()
        warn_of_misspelt_rules(executor)
        closers.is_open = True
        stack.callback(setattr, closers, "is_open", False)
        builder.check_definitions(agent)
        yield
