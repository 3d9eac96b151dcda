"""How each of the container's parts is built from the settings."""

import asyncio
from collections.abc import Callable, Iterable
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any

from dependency_injector import providers

from andy_engine.agent import SimpleAgent
from andy_engine.container.agents import AgentBuilder, retry_of
from andy_engine.container.closers import Closers
from andy_engine.delegation.tools import Delegation
from andy_engine.events.types import Event
from andy_engine.features.names import ENGINE_NAMES
from andy_engine.llm.config import secrets_of
from andy_engine.llm.endpoint import Endpoint
from andy_engine.llm.pool import ProviderPool
from andy_engine.llm.provider import LlmProvider
from andy_engine.runtime.definition import Definitions
from andy_engine.settings import Settings, environment_of, folders_of, instances_of
from andy_engine.stores.budgets import Books
from andy_engine.stores.store import Store
from andy_tools.builtin.catalogue import BuiltinTools
from andy_tools.builtin.services import Resolver, WebSearch
from andy_tools.calls import Refuse
from andy_tools.executor import ToolExecutor
from andy_tools.lifecycle import Toolset
from andy_tools.permissions.grants import GrantStore, data_directory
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
    fill_pool(pool := ProviderPool(clock), settings)
    return pool


def fill_pool(pool: ProviderPool, settings: Settings) -> None:
    endpoint_of = partial(
        Endpoint,
        idle_timeout=settings.stream_idle_timeout,
        request_timeout=settings.request_timeout,
        environment=environment_of(settings),
    )
    endpoints = {name: endpoint_of(each) for name, each in instances_of(settings).items()}
    choices = settings.model_name, settings.fallback, settings.summary_model
    pool.adopt(endpoints, *choices, endpoint_of)


def secrets_in(settings: Settings) -> list[str]:
    keys = [settings.serve_token, *(verb.api_key for verb in settings.media.values())]
    secrets = [key.get_secret_value() for key in keys if key]
    for instance in (settings, *settings.models.values()):
        secrets += secrets_of(instance, environment_of(settings))
    return list(dict.fromkeys(secrets))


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
    current_settings: Callable[[], Settings],
) -> ToolExecutor:
    async def review(request: PermissionRequest) -> bool | Refuse:
        from andy_engine.judging.reviewer import review

        return await review(judge(model=current_settings().reviewer_model), request)

    return ToolExecutor(
        registry,
        permissions=settings.permissions,
        prompt=prompt,
        reviewer=review,
        data_directory=settings.data_directory,
        working_directory=settings.working_directory,
        timeout=settings.tool_timeout,
        max_threads=settings.max_tool_threads,
        secrets=secrets_in(settings),
        clock=clock,
    )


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
    return Judge(llm, **{"retry": retry_of(settings), "clock": clock, **options})


def build_delegation(settings: Settings, pool: ProviderPool) -> Delegation:
    pool = copy(pool)  # a run's children get the models that the run began with
    return Delegation(
        settings.agent_types,
        models=lambda name: [llm := pool.get(name), *pool.fallbacks_for(llm)],
        max_agents=settings.max_agents,
        max_concurrent=settings.max_concurrent_agents,
        max_depth=settings.max_agent_depth,
    )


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
    closers: Closers,
) -> "McpConnections":
    from andy_tools.mcp import McpConnections

    connections = McpConnections(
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
    closers.of_tools.append(connections.__aexit__)  # a reload may start the first server
    return connections


def build_plugins(
    settings: Settings, registry: ToolRegistry, prompt: Prompt | None, closers: Closers
) -> "Plugins":
    from andy_tools.plugins import Plugins

    plugins = Plugins(registry, prompt=prompt, data_directory=settings.data_directory)
    closers.of_tools.append(plugins.aclose)
    return plugins


def build_store(settings: Settings) -> Store:
    if settings.store is not None:
        return Store(settings.store.get_secret_value())
    return Store(f"sqlite:///{data_directory(settings.data_directory) / 'sessions.db'}")


def build_books(settings: Settings, store: Store, clock: Clock, closers: Closers) -> Books:
    closers.of_runs.append(store.aclose)
    return Books(store, clock, settings.session_lease)


def build_command_services(**parts: Any) -> "CommandServices":
    from andy_engine.commands.services import CommandServices

    return CommandServices(**parts)


def build_sessions(
    store: Store,
    settings: Settings,
    definitions: Definitions,
    clock: Clock,
    listeners: Listeners,
    books: Books,
    closers: Closers,
    agent: providers.Factory[SimpleAgent],
    builder: Callable[[], AgentBuilder],
    commands: Callable[[], "CommandServices"],
    mcp: Callable[[], "McpConnections"],
) -> "Sessions":
    from andy_engine.commands import register_all
    from andy_engine.sessions.manager import InProcess, Sessions
    from andy_engine.sessions.services import SessionServices

    async def forget_elsewhere(owner: str) -> None:
        await asyncio.to_thread(GrantStore(settings.data_directory).forget, owner)
        await mcp().logout(owner)

    services = SessionServices(
        store,
        lambda **given: builder().set_up(agent, given),
        definitions,
        books,
        settings.session_lease,
        clock,
        [*listeners],
        forget_elsewhere,
        builder().executor,
        settings.max_concurrent_runs,
    )
    register_all(sessions := Sessions(InProcess(services)), commands())
    closers.of_runs.append(sessions.aclose)
    return sessions
