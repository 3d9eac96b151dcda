"""Wires settings, tools and providers into agents. It holds no run state."""

from typing import TYPE_CHECKING, Any, Unpack, overload

from dependency_injector import containers, providers
from typing_extensions import TypeVar

from andy_engine.agent import SimpleAgent
from andy_engine.container import agents as building, lifetime, reconfiguring, wiring
from andy_engine.container.closers import Closers
from andy_engine.container.sharing import Shared, once
from andy_engine.llm.pool import ProviderPool
from andy_engine.runtime.definition import AgentDefinition, Agents, Definitions
from andy_engine.runtime.options import AgentOptions
from andy_engine.runtime.run_scope import ScopeFunction
from andy_engine.settings import Settings
from andy_engine.stores.budgets import Budgets
from andy_tools.builtin.services import Resolver, WebSearch
from andy_tools.prompts import Prompt
from andy_tools.support.clock import SYSTEM_CLOCK

if TYPE_CHECKING:
    from andy_tools.mcp.connections import Credentials

T = TypeVar("T", default=None)


class _AgentFactory(providers.Factory[SimpleAgent]):
    if TYPE_CHECKING:

        @overload  # type: ignore[override]
        def __call__(
            self,
            definition: AgentDefinition[T] | None = None,
            /,
            **options: Unpack[AgentOptions[T]],
        ) -> SimpleAgent[T]: ...
        @overload
        def __call__(self, name: str, /, **options: Unpack[AgentOptions[Any]]) -> SimpleAgent: ...
        def __call__(self, *given: Any, **options: Any) -> SimpleAgent: ...


class AndyContainer(containers.DeclarativeContainer):
    """Every provider is synchronous, and can be overridden by keyword or with `.override()`."""

    _shared = providers.ThreadSafeSingleton(Shared)
    _closers = providers.ThreadSafeSingleton(Closers)

    settings = providers.Singleton(Settings)
    tools: providers.Provider[wiring.Tools] = providers.Object(())
    agents: providers.Provider[Agents] = providers.Object({})
    run_scope: providers.Provider[ScopeFunction | None] = providers.Object(None)
    listeners: providers.Provider[wiring.Listeners] = providers.Object(())
    clock = providers.Object(SYSTEM_CLOCK)
    prompt: providers.Provider[Prompt | None] = providers.Object(None)
    web_search: providers.Provider[WebSearch | None] = providers.Object(None)
    resolver: providers.Provider[Resolver | None] = providers.Object(None)
    mcp_credentials: "providers.Provider[Credentials | None]" = providers.Object(None)
    mcp_token_store: providers.Provider[object] = providers.Object(None)

    llm_providers = once(_shared, wiring.build_pool, settings.provider, clock.provider)
    llm_provider = providers.Callable(ProviderPool.get, llm_providers)
    judge = providers.Factory(
        wiring.build_judge, settings, llm_provider.provider, llm_providers, clock
    )
    _delegation = once(_shared, wiring.build_delegation, settings.provider, llm_providers)

    _builtin_tools = once(
        _shared,
        wiring.build_builtins,
        settings.provider,
        web_search.provider,
        resolver.provider,
        clock.provider,
    )
    media = once(_shared, wiring.build_media, settings.provider, clock.provider)
    tool_registry = once(
        _shared,
        wiring.build_registry,
        tools.provider,
        _builtin_tools,
        settings.provider,
        media=media,
    )
    tool_executor = once(
        _shared,
        wiring.build_executor,
        tool_registry,
        settings.provider,
        prompt.provider,
        clock.provider,
        judge=judge,
        current_settings=settings,
    )
    skills = once(_shared, wiring.build_skills, settings.provider, tool_registry)
    plugins = once(
        _shared, wiring.build_plugins, settings.provider, tool_registry, prompt.provider, _closers
    )
    mcp = once(
        _shared,
        wiring.build_mcp,
        settings.provider,
        tool_registry,
        skills,
        mcp_credentials.provider,
        mcp_token_store.provider,
        clock.provider,
        _closers,
    )

    store = once(_shared, wiring.build_store, settings.provider)
    _books = once(_shared, wiring.build_books, settings.provider, store, clock.provider, _closers)
    budgets = providers.Factory(Budgets, _books)
    _definitions = once(_shared, Definitions, agents.provider)
    _builder = once(
        _shared,
        building.AgentBuilder,
        settings.provider,
        _closers,
        current_settings=settings,
        default_llm=llm_provider,
        pool=llm_providers,
        registry=tool_registry,
        executor=tool_executor,
        clock=clock,
        delegation=_delegation,
        definitions=_definitions,
        run_scope=run_scope,
        books=_books,
        listeners=listeners,
        tools=tools,
    )
    agent = _AgentFactory(building.AgentBuilder.agent, _builder)
    _commands = providers.Factory(
        wiring.build_command_services,
        settings=settings,
        pool=llm_providers,
        delegation=_delegation.provider,
        skills=skills.provider,
        plugins=plugins.provider,
        mcp=mcp.provider,
    )
    sessions = once(
        _shared,
        wiring.build_sessions,
        store,
        settings.provider,
        _definitions,
        clock.provider,
        listeners.provider,
        _books,
        _closers,
        agent=agent,
        builder=_builder,
        commands=_commands,
        mcp=mcp,
    )

    reconfigure = providers.Callable(
        reconfiguring.reconfigure, _shared, settings.provider, _definitions
    )
    """`await container.reconfigure(settings)` takes their models, agent types and reviewer."""

    lifespan = providers.Factory(
        lifetime.build_lifespan,
        tool_executor,
        settings,
        tools.provider,
        _builtin_tools,
        llm_providers,
        _closers,
        _builder,
        agent.provider,
        skills.provider,
        plugins.provider,
        mcp.provider,
    )
