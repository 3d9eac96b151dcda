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
    """Builds agents and sessions from your settings and tools. Make one for each process.

        container = AndyContainer(settings=Settings(model="openai/gpt-6-luna"), tools=[lookup])
        async with container.lifespan():
            result = await container.agent(system_prompt="Be brief.").process_message("Hello")
            session = await container.sessions().open("customer-7")

    You give it `settings`, `tools`, `agents`, `run_scope`, `listeners` and `prompt`, all optional.
    It builds `agent`, `sessions`, `lifespan` and the parts behind them.

    It is a dependency-injector container, so each member is a provider: call it to get its value.
    Replace any of them by keyword, or for a block with `.override()`, as in
    `container.llm_provider.override(ScriptedProvider([...]))`. Every provider is synchronous. What
    differs from one run to the next belongs in `run_scope`.
    """

    _shared = providers.ThreadSafeSingleton(Shared)
    _closers = providers.ThreadSafeSingleton(Closers)

    settings = providers.Singleton(Settings)
    """The `Settings`. By default they come from `ANDY_*` variables, `.env` and `andy.toml`."""
    tools: providers.Provider[wiring.Tools] = providers.Object(())
    """Your tools: functions, with or without `@tool`, and `Toolset` objects."""
    agents: providers.Provider[Agents] = providers.Object({})
    """The named agents: a list of `AgentDefinition`, or a dict of options by name."""
    run_scope: providers.Provider[ScopeFunction | None] = providers.Object(None)
    """A function of the run that yields its `RunScope`, whenever a run starts or resumes."""
    listeners: providers.Provider[wiring.Listeners] = providers.Object(())
    """Functions that get the events of every agent and session."""
    clock = providers.Object(SYSTEM_CLOCK)
    """The source of time. Tests give a `FakeClock`."""
    prompt: providers.Provider[Prompt | None] = providers.Object(None)
    """A function that puts a `PermissionRequest` or a `Question` to a person.

    Without one, a session pauses until `session.answer` is called.
    """
    web_search: providers.Provider[WebSearch | None] = providers.Object(None)
    """An async function from a query to its results, for the built-in search tool."""
    resolver: providers.Provider[Resolver | None] = providers.Object(None)
    """An async function from a host name to its addresses, for the built-in web tools."""
    mcp_credentials: "providers.Provider[Credentials | None]" = providers.Object(None)
    """A function from an MCP server's name and a user's id to that user's bearer token."""
    mcp_token_store: providers.Provider[object] = providers.Object(None)
    """Where the OAuth tokens of MCP servers are kept, in place of the default store."""

    llm_providers = once(_shared, wiring.build_pool, settings.provider, clock.provider)
    """The settings' models. Use its `get(name)` and `await list_models(name)`."""
    llm_provider = providers.Callable(ProviderPool.get, llm_providers)
    """The default model. Override it to give every agent a scripted or custom provider."""
    judge = providers.Factory(
        wiring.build_judge, settings, llm_provider.provider, llm_providers, clock
    )
    """Builds a `Judge` on the default model, or on the instance that `model=` names."""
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
    """The services that make and read images, audio and video, as the `media` setting has them."""
    tool_registry = once(
        _shared,
        wiring.build_registry,
        tools.provider,
        _builtin_tools,
        settings.provider,
        media=media,
    )
    """The `ToolRegistry` that the container's agents share."""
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
    """The `ToolExecutor` that validates, permits and runs every call."""
    skills = once(_shared, wiring.build_skills, settings.provider, tool_registry)
    """The `Skills` in the folders that the `skills` setting names."""
    plugins = once(
        _shared, wiring.build_plugins, settings.provider, tool_registry, prompt.provider, _closers
    )
    """The `Plugins`, which loads and unloads them."""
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
    """The `McpConnections` to the servers of the `mcp_config` setting."""

    store = once(_shared, wiring.build_store, settings.provider)
    """The `Store` of sessions and stored budgets, at the URL of the `store` setting."""
    _books = once(_shared, wiring.build_books, settings.provider, store, clock.provider, _closers)
    budgets = providers.Factory(Budgets, _books)
    """Reads budgets: `await container.budgets().balance(budget)` gives a `Balance`."""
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
    """Builds a new `SimpleAgent` from options, after an optional definition or its name.

        agent = container.agent(system_prompt="Be brief.", output_type=Verdict)
        agent = container.agent(support, max_turns=20)

    It is cheap enough to call for each request. Options given here go over the definition's.
    """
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
    """The `Sessions`, which opens, lists and deletes stored conversations."""

    reconfigure = providers.Callable(
        reconfiguring.reconfigure, _shared, settings.provider, _definitions
    )
    """`await container.reconfigure(settings)` changes the models of a running container.

    It takes the fields of `ModelSettings`, with `models`, `summary_model`, `reviewer_model` and
    `agent_types`, and passes over the rest. A run that is going keeps its models, and so does an
    agent that was already built.
    """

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
    """`async with container.lifespan():` opens the container's parts, and closes them after.

    It starts toolsets, plugins, skills and MCP servers, and checks the definitions. Enter it once,
    around the life of your service.
    """
