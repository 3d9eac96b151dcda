"""Wires settings, tools and providers into agents. It holds no run state."""

from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from dependency_injector import containers, providers

from andy_engine.agent import SimpleAgent
from andy_engine.llm.config import Endpoint, vendor_keys
from andy_engine.llm.pool import ProviderPool
from andy_engine.llm.provider import LlmProvider
from andy_engine.llm.retry import RetryPolicy
from andy_engine.settings import Settings
from andy_tools.clock import SYSTEM_CLOCK, Clock
from andy_tools.executor import ToolExecutor
from andy_tools.lifecycle import Toolset
from andy_tools.registry import ToolRegistry

Tools = Iterable[Callable[..., Any] | Toolset]


def _pool(settings: Settings, clock: Clock) -> ProviderPool:
    instances = settings._instances()
    names = list(instances)
    endpoints = {
        name: Endpoint(
            instance,
            idle_timeout=settings.stream_idle_timeout,
            request_timeout=settings.request_timeout,
            environment=settings._environment(),
        )
        for name, instance in instances.items()
    }
    default = (settings.model_name or next(iter(names), "")).lower()
    summarizer = (settings.summary_model or "").lower()
    fallbacks = {}
    for place, (name, instance) in enumerate(instances.items()):
        chosen = (
            settings.fallback
            if name == default and instance.fallback is None
            else instance.fallback
        )
        later = [other for other in names[place + 1 :] if other != summarizer]
        fallbacks[name] = later if chosen is None else chosen
    return ProviderPool(endpoints, fallbacks, default or None, clock)


def _registry(tools: Tools) -> ToolRegistry:
    return ToolRegistry(tool for tool in tools if not isinstance(tool, Toolset))


def _executor(registry: ToolRegistry, settings: Settings, clock: Clock) -> ToolExecutor:
    keys = [settings.api_key, *(instance.api_key for instance in settings.models.values())]
    return ToolExecutor(
        registry,
        permissions=settings.permissions,
        timeout=settings.tool_timeout,
        max_threads=settings.max_tool_threads,
        secrets=[key.get_secret_value() for key in keys if key]
        + vendor_keys(settings._environment()),
        clock=clock,
    )


def _agent(
    settings: Settings,
    default_llm: Callable[[], LlmProvider],
    pool: ProviderPool,
    registry: ToolRegistry,
    executor: ToolExecutor,
    default_clock: Clock,
    /,
    *,
    model: str | None = None,
    **options: Any,
) -> SimpleAgent:
    llm = default_llm() if model is None else pool.get(model)
    summarizer = options.pop("summarizer", settings.summary_model)
    wired: dict[str, Any] = {
        "working_directory": settings.working_directory,
        "fallbacks": pool.fallbacks_for(llm),
        "retry": RetryPolicy(
            settings.max_retries, settings.retry_base_delay, settings.retry_max_delay
        ),
        "summarizer": pool.get(summarizer)
        if isinstance(summarizer, str)
        else llm
        if summarizer is True
        else summarizer or None,
        "clock": default_clock,
    }
    return SimpleAgent(llm, registry, executor, **wired | options)


@asynccontextmanager
async def _lifespan(
    tools: Tools, registry: ToolRegistry, executor: ToolExecutor, pool: ProviderPool
) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        stack.push_async_callback(pool.aclose)
        stack.callback(executor.close)
        for toolset in tools:
            if isinstance(toolset, Toolset):
                await stack.enter_async_context(toolset.registered(registry))
        yield


class AndyContainer(containers.DeclarativeContainer):
    """Every provider is synchronous, and can be overridden by keyword or with `.override()`."""

    settings = providers.Singleton(Settings)
    tools: providers.Provider[Tools] = providers.Object(())
    clock = providers.Object(SYSTEM_CLOCK)
    llm_providers = providers.ThreadSafeSingleton(_pool, settings, clock)
    llm_provider = providers.Callable(ProviderPool.get, llm_providers)
    tool_registry = providers.ThreadSafeSingleton(_registry, tools)
    tool_executor = providers.ThreadSafeSingleton(_executor, tool_registry, settings, clock)
    agent = providers.Factory(
        _agent, settings, llm_provider.provider, llm_providers, tool_registry, tool_executor, clock
    )
    lifespan = providers.Factory(_lifespan, tools, tool_registry, tool_executor, llm_providers)
