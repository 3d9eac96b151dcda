"""Wires settings, tools and providers into agents. It holds no run state."""

import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from dependency_injector import containers, providers

from andy_engine.agent import SimpleAgent
from andy_engine.llm.config import Endpoint, vendor_keys
from andy_engine.llm.pool import ProviderPool
from andy_engine.llm.provider import LlmProvider
from andy_engine.llm.retry import RetryPolicy
from andy_engine.settings import Settings
from andy_engine.stores.store import Store
from andy_tools.builtin.catalogue import BuiltinTools
from andy_tools.builtin.services import Resolver, WebSearch
from andy_tools.clock import SYSTEM_CLOCK, Clock
from andy_tools.executor import ToolExecutor
from andy_tools.lifecycle import Toolset
from andy_tools.permissions.grants import data_directory
from andy_tools.prompts import Prompt
from andy_tools.registry import ToolRegistry

if TYPE_CHECKING:
    from andy_engine.sessions.manager import Sessions

T = TypeVar("T")
Tools = Iterable[Callable[..., Any] | Toolset]


class _Shared:
    """Like a Singleton, but built anew while one of its inputs is overridden.

    A plain Singleton would keep the real tools and models inside a test's `override` block.
    """

    def __init__(self) -> None:
        self._built: dict[tuple[object, ...], Any] = {}
        self._lock = threading.RLock()

    def get(self, build: Callable[..., T], *inputs: Any) -> T:
        key = (build, *[getattr(given, "last_overriding", given) for given in inputs])
        with self._lock:
            if key not in self._built:
                values = (i() if isinstance(i, providers.Provider) else i for i in inputs)
                self._built[key] = build(*values)
            built: T = self._built[key]
        return built


def _pool(settings: Settings, clock: Clock) -> ProviderPool:
    endpoints = {
        name: Endpoint(
            instance,
            idle_timeout=settings.stream_idle_timeout,
            request_timeout=settings.request_timeout,
            environment=settings._environment(),
        )
        for name, instance in settings._instances().items()
    }
    return ProviderPool(
        endpoints, settings.model_name, settings.fallback, settings.summary_model, clock
    )


def _builtins(
    settings: Settings, web_search: WebSearch | None, resolver: Resolver | None, clock: Clock
) -> BuiltinTools:
    names = ["*"] if settings.builtin_tools is True else settings.builtin_tools or []
    return BuiltinTools(names, web_search=web_search, resolver=resolver, clock=clock)


def _registry(tools: Tools, builtins: BuiltinTools) -> ToolRegistry:
    return ToolRegistry([*builtins.tools, *(t for t in tools if not isinstance(t, Toolset))])


def _executor(
    registry: ToolRegistry, settings: Settings, prompt: Prompt | None, clock: Clock
) -> ToolExecutor:
    keys = [settings.api_key, *(instance.api_key for instance in settings.models.values())]
    return ToolExecutor(
        registry,
        permissions=settings.permissions,
        prompt=prompt,
        data_directory=settings.data_directory,
        working_directory=settings.working_directory,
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
    summarizer: LlmProvider | str | bool | None = None,
    **options: Any,
) -> SimpleAgent:
    llm = default_llm() if model is None else pool.get(model)
    wired: dict[str, Any] = {
        "working_directory": settings.working_directory,
        "fallbacks": pool.fallbacks_for(llm),
        "retry": RetryPolicy(
            settings.max_retries, settings.retry_base_delay, settings.retry_max_delay
        ),
        "summarizer": pool.summarizer_for(llm, summarizer),
        "clock": default_clock,
    }
    return SimpleAgent(llm, registry, executor, **wired | options)


def _store(settings: Settings) -> Store:
    if settings.store is not None:
        return Store(settings.store.get_secret_value())
    return Store(f"sqlite:///{data_directory(settings.data_directory) / 'sessions.db'}")


class _Closers(list[Callable[[], Awaitable[None]]]):
    """What the lifespan must close, of the things that are built only when first asked for."""


def _sessions(
    store: Store,
    settings: Settings,
    agents: Mapping[str, Mapping[str, Any]],
    clock: Clock,
    build_agent: Callable[..., SimpleAgent],
    closers: _Closers,
) -> "Sessions":
    from andy_engine.sessions.manager import Sessions
    from andy_engine.sessions.workspace import Services

    sessions = Sessions(Services(store, build_agent, agents, settings.session_lease, clock))
    closers += [sessions.aclose, store.aclose]
    return sessions


async def _close_all(closers: _Closers) -> None:
    for close in closers:
        await close()


@asynccontextmanager
async def _lifespan(
    tools: Tools,
    builtins: BuiltinTools,
    registry: ToolRegistry,
    executor: ToolExecutor,
    pool: ProviderPool,
    closers: _Closers,
) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        stack.push_async_callback(pool.aclose)
        stack.callback(executor.close)
        stack.push_async_callback(builtins.aclose)
        for toolset in tools:
            if isinstance(toolset, Toolset):
                await stack.enter_async_context(toolset.registered(registry))
        stack.push_async_callback(_close_all, closers)  # runs stop before their tools close
        executor.warn_of_misspelt_rules()
        yield


class AndyContainer(containers.DeclarativeContainer):
    """Every provider is synchronous, and can be overridden by keyword or with `.override()`."""

    _shared = providers.ThreadSafeSingleton(_Shared)
    settings = providers.Singleton(Settings)
    tools: providers.Provider[Tools] = providers.Object(())
    clock = providers.Object(SYSTEM_CLOCK)
    prompt: providers.Provider[Prompt | None] = providers.Object(None)
    web_search: providers.Provider[WebSearch | None] = providers.Object(None)
    resolver: providers.Provider[Resolver | None] = providers.Object(None)
    _builtin_tools: providers.Provider[BuiltinTools] = providers.Callable(
        _Shared.get,
        _shared,
        _builtins,
        settings.provider,
        web_search.provider,
        resolver.provider,
        clock.provider,
    )
    llm_providers: providers.Provider[ProviderPool] = providers.Callable(
        _Shared.get, _shared, _pool, settings.provider, clock.provider
    )
    llm_provider = providers.Callable(ProviderPool.get, llm_providers)
    tool_registry: providers.Provider[ToolRegistry] = providers.Callable(
        _Shared.get, _shared, _registry, tools.provider, _builtin_tools
    )
    tool_executor: providers.Provider[ToolExecutor] = providers.Callable(
        _Shared.get,
        _shared,
        _executor,
        tool_registry,
        settings.provider,
        prompt.provider,
        clock.provider,
    )
    agent = providers.Factory(
        _agent, settings, llm_provider.provider, llm_providers, tool_registry, tool_executor, clock
    )
    agents: providers.Provider[Mapping[str, Mapping[str, Any]]] = providers.Object({})
    _closers = providers.ThreadSafeSingleton(_Closers)
    store: providers.Provider[Store] = providers.Callable(
        _Shared.get, _shared, _store, settings.provider
    )
    sessions: "providers.Provider[Sessions]" = providers.Callable(
        _Shared.get,
        _shared,
        _sessions,
        store.provider,
        settings.provider,
        agents.provider,
        clock.provider,
        providers.Delegate(providers.Delegate(agent)),
        _closers.provider,
    )
    lifespan = providers.Factory(
        _lifespan, tools, _builtin_tools, tool_registry, tool_executor, llm_providers, _closers
    )
