"""Wires settings, tools and providers into agents. It holds no run state."""

import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from dependency_injector import containers, providers

from andy_engine.container import wiring
from andy_engine.llm.pool import ProviderPool
from andy_engine.settings import Settings
from andy_tools.builtin.services import Resolver, WebSearch
from andy_tools.prompts import Prompt
from andy_tools.support.clock import SYSTEM_CLOCK

if TYPE_CHECKING:
    from andy_tools.mcp.connections import Credentials

T = TypeVar("T")


class _Shared:
    """Like a Singleton, but built anew while one of its inputs is overridden.

    A plain Singleton would keep the real tools and models inside a test's `override` block.
    """

    def __init__(self) -> None:
        self._built: dict[tuple[object, ...], Any] = {}
        self._lock = threading.RLock()

    def get(self, build: Callable[..., T], *inputs: Any, **on_demand: Any) -> T:
        key = (build, *[getattr(given, "last_overriding", given) for given in inputs])
        with self._lock:
            if key not in self._built:
                values = (i() if isinstance(i, providers.Provider) else i for i in inputs)
                self._built[key] = build(*values, **on_demand)
            built: T = self._built[key]
        return built


def _once(
    cache: providers.Provider[_Shared], build: Callable[..., T], *inputs: Any, **on_demand: Any
) -> providers.Provider[T]:
    """An input that is itself shared goes in as it is. Any other goes in as its `.provider`.

    `build` gets the providers in `on_demand` themselves, to call if it needs them.
    """
    uncalled = {name: each.provider for name, each in on_demand.items()}
    return providers.Callable(_Shared.get, cache, build, *inputs, **uncalled)


class AndyContainer(containers.DeclarativeContainer):
    """Every provider is synchronous, and can be overridden by keyword or with `.override()`."""

    _shared = providers.ThreadSafeSingleton(_Shared)
    _closers = providers.ThreadSafeSingleton(wiring.Closers)

    settings = providers.Singleton(Settings)
    tools: providers.Provider[wiring.Tools] = providers.Object(())
    agents: providers.Provider[Mapping[str, Mapping[str, Any]]] = providers.Object({})
    listeners: providers.Provider[wiring.Listeners] = providers.Object(())
    clock = providers.Object(SYSTEM_CLOCK)
    prompt: providers.Provider[Prompt | None] = providers.Object(None)
    web_search: providers.Provider[WebSearch | None] = providers.Object(None)
    resolver: providers.Provider[Resolver | None] = providers.Object(None)
    mcp_credentials: "providers.Provider[Credentials | None]" = providers.Object(None)
    mcp_token_store: providers.Provider[object] = providers.Object(None)

    llm_providers = _once(_shared, wiring.build_pool, settings.provider, clock.provider)
    llm_provider = providers.Callable(ProviderPool.get, llm_providers)
    judge = providers.Factory(
        wiring.build_judge, settings, llm_provider.provider, llm_providers, clock
    )
    _delegation = _once(_shared, wiring.build_delegation, settings.provider, llm_providers)

    _builtin_tools = _once(
        _shared,
        wiring.build_builtins,
        settings.provider,
        web_search.provider,
        resolver.provider,
        clock.provider,
    )
    media = _once(_shared, wiring.build_media, settings.provider, clock.provider)
    tool_registry = _once(
        _shared,
        wiring.build_registry,
        tools.provider,
        _builtin_tools,
        settings.provider,
        media=media,
    )
    tool_executor = _once(
        _shared,
        wiring.build_executor,
        tool_registry,
        settings.provider,
        prompt.provider,
        clock.provider,
        judge=judge,
    )
    skills = _once(_shared, wiring.build_skills, settings.provider, tool_registry)
    plugins = _once(
        _shared, wiring.build_plugins, settings.provider, tool_registry, prompt.provider, _closers
    )
    mcp = _once(
        _shared,
        wiring.build_mcp,
        settings.provider,
        tool_registry,
        skills,
        mcp_credentials.provider,
        mcp_token_store.provider,
        clock.provider,
    )

    _options = providers.Factory(
        wiring.build_options,
        settings,
        llm_provider.provider,
        llm_providers,
        tool_registry,
        tool_executor,
        clock,
        _delegation.provider,
        _closers,
    )
    agent = providers.Factory(wiring.build_agent, _options.provider, listeners)
    _commands = providers.Factory(
        wiring.build_command_services,
        settings=settings,
        pool=llm_providers,
        delegation=_delegation.provider,
        skills=skills.provider,
        plugins=plugins.provider,
        mcp=mcp.provider,
    )
    store = _once(_shared, wiring.build_store, settings.provider)
    sessions = _once(
        _shared,
        wiring.build_sessions,
        store.provider,
        settings.provider,
        agents.provider,
        clock.provider,
        listeners.provider,
        _closers,
        agent=agent,
        options=_options,
        commands=_commands,
    )

    lifespan = providers.Factory(
        wiring.build_lifespan,
        settings,
        tools,
        _builtin_tools,
        tool_executor,
        llm_providers,
        _closers,
        skills.provider,
        plugins.provider,
        mcp.provider,
    )
