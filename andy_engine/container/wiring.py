"""How each of the container's parts is built from the settings."""

import warnings
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dependency_injector import providers

from andy_engine.agent import SimpleAgent, setup_of
from andy_engine.delegation.tools import Delegation
from andy_engine.events.types import Event
from andy_engine.features.names import ENGINE_NAMES
from andy_engine.features.standard import set_up
from andy_engine.llm.config import secrets_of
from andy_engine.llm.endpoint import Endpoint
from andy_engine.llm.pool import ProviderPool
from andy_engine.llm.provider import LlmProvider
from andy_engine.llm.retry import RetryPolicy
from andy_engine.runtime.options import Options, Setup
from andy_engine.settings import Settings, environment_of, folders_of, instances_of
from andy_engine.stores.store import Store
from andy_tools.builtin.catalogue import BuiltinTools
from andy_tools.builtin.services import Resolver, WebSearch
from andy_tools.calls import Refuse
from andy_tools.executor import ToolExecutor, warn_of_misspelt_rules
from andy_tools.lifecycle import Toolset
from andy_tools.permissions.grants import data_directory
from andy_tools.prompts import PermissionRequest, Prompt
from andy_tools.registry import ToolRegistry
from andy_tools.support.clock import Clock

if TYPE_CHECKING:
    from andy_engine.commands.services import CommandServices
    from andy_engine.judging import Judge
    from andy_engine.media.media import Media
    from andy_engine.sessions.manager import Sessions
    from andy_tools.mcp.connections import Credentials, McpConnections
    from andy_tools.plugins import Plugins
    from andy_tools.skills import Skills

Listeners = Iterable[Callable[[Event], object]]
Tools = Iterable[Callable[..., Any] | Toolset]


def build_pool(settings: Settings, clock: Clock) -> ProviderPool:
    endpoints = {
        name: Endpoint(
            instance,
            idle_timeout=settings.stream_idle_timeout,
            request_timeout=settings.request_timeout,
            environment=environment_of(settings),
        )
        for name, instance in instances_of(settings).items()
    }
    return ProviderPool(
        endpoints, settings.model_name, settings.fallback, settings.summary_model, clock
    )


def build_builtins(
    settings: Settings, web_search: WebSearch | None, resolver: Resolver | None, clock: Clock
) -> BuiltinTools:
    names = ["*"] if settings.builtin_tools is True else settings.builtin_tools or []
    return BuiltinTools(names, web_search=web_search, resolver=resolver, clock=clock)


def build_media(settings: Settings, clock: Clock) -> "Media":
    from andy_engine.media.media import Media

    return Media(settings.media, environment=environment_of(settings), clock=clock)


def build_registry(
    tools: Tools, builtins: BuiltinTools, settings: Settings, media: Callable[[], "Media"]
) -> ToolRegistry:
    tools = [*tools, *(media().tools if settings.media_tools else ())]
    return ToolRegistry(
        [*builtins.tools, *(t for t in tools if not isinstance(t, Toolset))], reserved=ENGINE_NAMES
    )


def build_executor(
    registry: ToolRegistry,
    settings: Settings,
    prompt: Prompt | None,
    clock: Clock,
    judge: Callable[..., "Judge"],
) -> ToolExecutor:
    async def review(request: PermissionRequest) -> bool | Refuse:
        from andy_engine.judging.reviewer import review

        return await review(judge(model=settings.reviewer_model), request)

    keys = [settings.serve_token, *(verb.api_key for verb in settings.media.values())]
    secrets = [key.get_secret_value() for key in keys if key]
    for instance in (settings, *settings.models.values()):
        secrets += secrets_of(instance, environment_of(settings))
    return ToolExecutor(
        registry,
        permissions=settings.permissions,
        prompt=prompt,
        reviewer=review,
        data_directory=settings.data_directory,
        working_directory=settings.working_directory,
        timeout=settings.tool_timeout,
        max_threads=settings.max_tool_threads,
        secrets=dict.fromkeys(secrets),
        clock=clock,
    )


def _retry(settings: Settings) -> RetryPolicy:
    return RetryPolicy(settings.max_retries, settings.retry_base_delay, settings.retry_max_delay)


def build_judge(
    settings: Settings,
    default_llm: Callable[[], LlmProvider],
    pool: ProviderPool,
    clock: Clock,
    /,
    *,
    model: str | None = None,
    **options: Any,
) -> "Judge":
    from andy_engine.judging import Judge

    llm = default_llm() if model is None else pool.get(model)
    return Judge(llm, **{"retry": _retry(settings), "clock": clock, **options})


def build_delegation(settings: Settings, pool: ProviderPool) -> Delegation:
    return Delegation(
        settings.agent_types,
        models=lambda name: [llm := pool.get(name), *pool.fallbacks_for(llm)],
        max_agents=settings.max_agents,
        max_concurrent=settings.max_concurrent_agents,
        max_depth=settings.max_agent_depth,
    )


def build_options(
    settings: Settings,
    default_llm: Callable[[], LlmProvider],
    pool: ProviderPool,
    registry: ToolRegistry,
    executor: ToolExecutor,
    default_clock: Clock,
    shared_delegation: Callable[[], Delegation],
    closers: "Closers",
    /,
    *,
    model: str | None = None,
    thinking: str | None = None,
    enable_delegation: bool = False,
    summarizer: LlmProvider | str | bool | None = None,
    **options: Any,
) -> dict[str, Any]:
    llm = default_llm() if model is None else pool.get(model)
    if thinking is not None and (model is not None or (pool.default and llm is pool.get())):
        llm = pool.get(model, thinking)
    wired: dict[str, Any] = {
        "working_directory": settings.working_directory,
        "fallbacks": pool.fallbacks_for(llm),
        "retry": _retry(settings),
        "summarizer": pool.summarizer_for(llm, summarizer),
        "clock": default_clock,
        "delegation": shared_delegation() if enable_delegation else None,
    }
    options = wired | options
    if not closers.is_open and (settings.mcp_config or settings.plugins or settings.skills):
        warnings.warn(
            "MCP servers, plugins and skills are offered only inside `async with "
            "container.lifespan()`, which has not been entered.",
            stacklevel=3,
        )
    if settings.project_instructions:
        from andy_tools.support.places import project_instructions

        project = project_instructions(Path(options["working_directory"] or "."))
        options["system_prompt"] = f"{options.get('system_prompt') or ''}\n\n{project}".strip()
    return dict(llm=llm, registry=registry, executor=executor, **options)


def build_agent(
    options: Callable[..., dict[str, Any]], listeners: Listeners, /, **given: Any
) -> SimpleAgent:
    agent = SimpleAgent(**options(**given))
    for listener in listeners:
        agent.events.subscribe(listener)
    return agent


def build_skills(settings: Settings, registry: ToolRegistry) -> "Skills":
    from andy_tools.skills import Skills

    return Skills(folders_of(settings, settings.skills, "skills"), registry)


def build_mcp(
    settings: Settings,
    registry: ToolRegistry,
    skills: "Skills",
    credentials: "Credentials | None",
    token_store: object,
    clock: Clock,
) -> "McpConnections":
    from andy_tools.mcp import McpConnections

    return McpConnections(
        settings.mcp_config or (),
        registry,
        skills=skills,
        credentials=credentials,
        token_store=token_store,
        working_directory=settings.working_directory,
        launch_directory=None if settings.local_files else settings.config_directory,
        data_directory=settings.data_directory,
        environment=environment_of(settings),
        startup_timeout=settings.mcp_startup_timeout,
        timeout=settings.tool_timeout,
        clock=clock,
    )


def build_plugins(
    settings: Settings, registry: ToolRegistry, prompt: Prompt | None, closers: "Closers"
) -> "Plugins":
    from andy_tools.plugins import Plugins

    plugins = Plugins(registry, prompt=prompt, data_directory=settings.data_directory)
    closers.of_tools.append(plugins.aclose)
    return plugins


def build_store(settings: Settings) -> Store:
    if settings.store is not None:
        return Store(settings.store.get_secret_value())
    return Store(f"sqlite:///{data_directory(settings.data_directory) / 'sessions.db'}")


class Closers:
    """What the lifespan must close, last first, of the parts that are built only when asked for."""

    def __init__(self) -> None:
        self.is_open = False
        self.of_runs: list[Callable[[], Awaitable[None]]] = []
        self.of_tools: list[Callable[[], Awaitable[None]]] = []


def build_command_services(**parts: Any) -> "CommandServices":
    from andy_engine.commands.services import CommandServices

    return CommandServices(**parts)


def build_sessions(
    store: Store,
    settings: Settings,
    agents: Mapping[str, Mapping[str, Any]],
    clock: Clock,
    listeners: Listeners,
    closers: Closers,
    agent: providers.Factory[SimpleAgent],
    options: Callable[..., dict[str, Any]],
    commands: Callable[[], "CommandServices"],
) -> "Sessions":
    from andy_engine.commands import register_all
    from andy_engine.sessions.manager import Sessions
    from andy_engine.sessions.services import SessionServices

    def checked(**given: Any) -> Setup:
        if agent.overridden or agent.kwargs:  # only the host's own factory knows the options
            return setup_of(agent(**given))
        return set_up(Options(**options(**given)))

    lease = settings.session_lease
    sessions = Sessions(SessionServices(store, checked, agents, lease, clock, [*listeners]))
    register_all(sessions, commands())
    closers.of_runs += [store.aclose, sessions.aclose]
    return sessions


async def _close_all(closers: Iterable[Callable[[], Awaitable[None]]]) -> None:
    async with AsyncExitStack() as stack:
        for close in closers:
            stack.push_async_callback(close)


@asynccontextmanager
async def build_lifespan(
    settings: Settings,
    tools: Tools,
    builtins: BuiltinTools,
    executor: ToolExecutor,
    pool: ProviderPool,
    closers: Closers,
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
        for toolset in tools:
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
        yield
