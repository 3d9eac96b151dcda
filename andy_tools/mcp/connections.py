"""Every configured server: starting, watching, reloading and closing them."""

import asyncio
import importlib
import os
import warnings
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from andy_tools.calls import MaybeAwaitable, resolved
from andy_tools.mcp import config
from andy_tools.mcp.errors import McpError
from andy_tools.mcp.status import McpStatus
from andy_tools.permissions import grants
from andy_tools.registry import ToolRegistry
from andy_tools.skills.library import Skills
from andy_tools.support.clock import SYSTEM_CLOCK, Clock, Timeout
from andy_tools.support.signals import Listeners, Signal
from andy_tools.support.text import did_you_mean

if TYPE_CHECKING:
    from andy_tools.mcp.remote import Remote
    from andy_tools.mcp.sdk import Client

Credentials = Callable[[str, str | None], MaybeAwaitable[str | None]]
"""From a server's name and a user's id to a bearer token."""
Sources = config.Source | Iterable[config.Source]


class McpConnections:
    """Connects to MCP servers, and keeps their tools in a registry while it is entered.

    A container does this for its `mcp_config` setting. `changed` signals each new `McpStatus`.

        async with McpConnections("mcp.json", registry) as servers:
            print(servers.status)

    Args:
        sources: The path of an mcp.json file, its content as a mapping, or a list of those.
        registry: Where the servers' tools go.
        skills: Where the skills that the servers publish go.
        credentials: For `perUser` servers: a function of a server's name and a user's id, which
            returns a bearer token or None.
        token_store: The SDK's `OAuthStore`, in place of files in `data_directory`.
        working_directory: What `${workspaceFolder}` stands for.
        launch_directory: Where stdio servers start. The default is `working_directory`.
        data_directory: Where OAuth tokens are stored. The default is the user's.
        environment: What `${VAR}` is read from. The default is this process's.
        startup_timeout: Seconds that entering waits. A slower server's tools come later, unless
            it is required.
        timeout: Seconds for a call to a server that sets no `timeout` itself.
        clock: The source of time for timeouts and backoff.
    """

    def __init__(
        self,
        sources: Sources,
        registry: ToolRegistry,
        *,
        skills: Skills | None = None,
        credentials: Credentials | None = None,
        token_store: Any = None,
        working_directory: Path | None = None,
        launch_directory: Path | None = None,
        data_directory: Path | None = None,
        environment: Mapping[str, str] | None = None,
        startup_timeout: float = 15,
        timeout: float = 300,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        self._sources = self._first_sources = _listed(sources)
        self._closings = 0
        self._registry = registry
        self._skills = skills or Skills((), registry)
        self._credentials = credentials
        self._token_store = token_store
        self._folder = (working_directory or Path.cwd()).expanduser().absolute()
        self._launch_folder = launch_directory or self._folder
        self._data_directory = data_directory
        self._environment = os.environ if environment is None else environment
        self._startup_timeout = startup_timeout
        self._timeout = timeout
        self._clock = clock
        self._entries: dict[str, config.Entry] = {}
        self._remotes: dict[str, Remote] = {}
        self._reported: dict[str, McpStatus] = {}
        self._reloading = asyncio.Lock()
        self._listeners = Listeners()
        self.changed = Signal[McpStatus](self._listeners, McpStatus)

    async def __aenter__(self) -> Self:
        try:
            await self.reload()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self._closings += 1
        self._entries, self._sources = {}, self._first_sources
        await self._close(list(self._remotes))

    @property
    def status(self) -> dict[str, McpStatus]:
        """The present status of each configured server, by its name."""
        return {
            name: self._remotes[name].status
            if name in self._remotes
            else McpStatus(name, "failed" if entry.problem else "disabled", entry.problem)
            for name, entry in self._entries.items()
        }

    async def reload(self, sources: Sources | None = None) -> None:
        """Read the configuration again, and restart the servers that have changed or are down.

        `sources` replace the present ones until this is closed. Raises McpError if a required
        server fails, or if the configuration is malformed, in which case nothing changes.
        """
        closings = self._closings
        async with self._reloading:
            chosen = self._sources if sources is None else _listed(sources)
            entries = config.read(chosen, self._folder, self._environment)
            for entry in entries.values():
                if entry.problem and entry.is_required:
                    raise McpError(entry.problem)
                if entry.problem:
                    warnings.warn(f"An MCP server is left out. {entry.problem}", stacklevel=2)
            await self._close(
                name
                for name, remote in self._remotes.items()
                if entries.get(name) != self._entries[name] or remote.status.state != "ready"
            )
            if any(entry.config for entry in entries.values()):
                await asyncio.to_thread(importlib.import_module, "andy_tools.mcp.remote")
            for remote in list(self._remotes.values()):
                await remote.make_room_for(list(entries))
            if closings != self._closings:  # nobody would end what started now
                raise McpError("The MCP servers were closed during the reload.")
            self._entries, self._sources = entries, chosen
            for name, entry in entries.items():
                if entry.config is not None and name not in self._remotes:
                    self._remotes[name] = self._build(name, entry)
            await self._wait_for_starts()

    async def client(self, name: str, user_id: str | None = None) -> "Client":
        """Return the SDK's client for a server, to reach its resources, prompts and tasks.

        Its calls bypass the permissions. Ask again for each use, since reconnecting replaces it.
        """
        return (await self._remote(name).connection(user_id).borrow()).client

    async def login(
        self,
        name: str,
        user_id: str | None = None,
        *,
        open_url: Callable[[str], MaybeAwaitable[object]] | None = None,
    ) -> None:
        """Log in to a server with OAuth, in this machine's browser or through `open_url`.

        `user_id` is for a `perUser` server. Raises McpError if the login fails.
        """
        opener: Callable[[str], Awaitable[object]] | None = open_url and (
            lambda url: resolved(open_url(url))
        )
        await self._remote(name).logins.in_browser(user_id, open_url=opener)
        await self._remote(name).connection(user_id).borrow(is_urgent=True)

    async def finish_login(self, name: str, callback_url: str, user_id: str | None = None) -> None:
        """Finish an OAuth login whose redirect you serve yourself.

        `callback_url` is the address that the browser was sent to. Any process that shares the
        token store can call this.
        """
        await self._remote(name).logins.finish(user_id, callback_url)

    async def logout(self, user_id: str) -> None:
        """Close a user's connections to the `perUser` servers, and delete their stored tokens."""
        for remote in list(self._remotes.values()):
            await remote.forget(user_id)

    def _remote(self, name: str) -> "Remote":
        if name not in self._entries:
            raise McpError(f"No MCP server is called {name!r}.{did_you_mean(name, self._entries)}")
        if name not in self._remotes:
            raise McpError(self._entries[name].problem or f"The MCP server {name!r} is disabled.")
        return self._remotes[name]

    def _build(self, name: str, entry: config.Entry) -> "Remote":
        from andy_tools.mcp.connection import Route
        from andy_tools.mcp.logins import Logins
        from andy_tools.mcp.remote import Remote

        assert entry.config is not None
        tokens = grants.data_directory(self._data_directory) / "mcp-tokens"
        return Remote(
            Route(
                name=name,
                config=entry.config,
                folder=self._launch_folder,
                secrets=entry.secrets,
                clock=self._clock,
            ),
            Logins(name, entry.config, self._credentials, self._token_store, tokens),
            registry=self._registry,
            skills=self._skills,
            servers=list(self._entries),
            timeout=self._timeout,
            on_change=self._report,
        )

    async def _wait_for_starts(self) -> None:
        """A slow optional server carries on, and its tools appear when it is ready."""
        remotes = dict(self._remotes)
        links = {name: remote.shared.start() for name, remote in remotes.items()}
        required = [name for name in links if self._entries[name].is_required]
        with suppress(TimeoutError), Timeout(self._clock, self._startup_timeout if links else None):
            for name in (*required, *links):
                await links[name].is_settled.wait()
                if name in required and remotes[name].status.state == "failed":
                    break
        self._report()
        for name in required:
            if (status := remotes[name].status).state == "failed":
                raise McpError(f"{status.reason} It is required.")
        for name in required:
            if remotes[name].status.state == "connecting":
                raise McpError(
                    f"The MCP server {name!r} is required, and was not ready within "
                    f"{self._startup_timeout:g} s. If it is just slow, raise mcp_startup_timeout."
                )

    async def _close(self, names: Iterable[str]) -> None:
        if leaving := [self._remotes.pop(name) for name in list(names)]:
            closing = asyncio.gather(*(remote.aclose() for remote in leaving))
            try:
                await asyncio.shield(closing)
            finally:
                await asyncio.wait([closing])  # even a cancelled host leaves no process

    def _report(self) -> None:
        before, self._reported = self._reported, self.status
        for name, status in self._reported.items():
            if status != before.get(name):
                self._listeners.emit(status)


def _listed(sources: Sources) -> list[config.Source]:
    return [sources] if isinstance(sources, str | os.PathLike | Mapping) else [*sources]
