"""One configured server: its connections, and the tools that it has in the registry."""

import asyncio
import logging
from collections.abc import Callable, Collection, Sequence
from functools import partial

from andy_tools.mcp import instructions, listing, sdk
from andy_tools.mcp.calling import Target
from andy_tools.mcp.connection import Connection, Route
from andy_tools.mcp.errors import LoginRequiredError
from andy_tools.mcp.logins import Logins
from andy_tools.mcp.names import names_of, rivals_of
from andy_tools.mcp.remote_tools import Adapter
from andy_tools.mcp.status import McpStatus, State
from andy_tools.registry import ToolRegistry, names_in_use
from andy_tools.skills.library import Skills
from andy_tools.skills.skill import Skill
from andy_tools.support.clock import Timer
from andy_tools.support.logs import log
from andy_tools.tool import Tool

MAX_USER_CONNECTIONS = 100


class Remote:
    def __init__(
        self,
        route: Route,
        logins: Logins,
        *,
        registry: ToolRegistry,
        skills: Skills,
        servers: Collection[str],
        timeout: float,
        on_change: Callable[[], None],
    ) -> None:
        self.route = route
        self.logins = logins
        self._registry = registry
        self._skills = skills
        self._rivals = rivals_of(route.name, servers)
        self._on_change = on_change
        self._target = Target(route, logins, self.connection, route.config.timeout or timeout)
        self._tools: Sequence[Tool] = ()
        self._skipped: Sequence[str] = ()
        self._listing: listing.Listing | None = None
        self._version: str | None = None
        self._retry: Timer | None = None
        self._by_user: dict[str, Connection] = {}
        self._closing: set[asyncio.Task[None]] = set()
        self._is_closed = False
        self.shared = self._connect(None)

    @property
    def status(self) -> McpStatus:
        error = self.shared.error
        state: State = "connecting" if self._listing is None else "ready"
        if isinstance(error, LoginRequiredError) and self.route.config.per_user and self._listing:
            error = None
        if error is not None:
            state = "needs_login" if isinstance(error, LoginRequiredError) else "failed"
        tools = {tool.name: tool.true_name or tool.name for tool in self._tools}
        reason = "" if error is None else str(error)
        return McpStatus(self.route.name, state, reason, self._version, tools, (*self._skipped,))

    def connection(self, user: str | None) -> Connection:
        if user is None or self._is_closed:
            return self.shared
        self._by_user[user] = connection = self._by_user.pop(user, None) or self._connect(user)
        for other, oldest in list(self._by_user.items())[:-MAX_USER_CONNECTIONS]:
            if oldest.link is None or (oldest.link.is_up and not oldest.link.exchanges.open):
                self._closing.add(task := asyncio.create_task(self._by_user.pop(other).aclose()))
                task.add_done_callback(self._closing.discard)
        return connection

    async def make_room_for(self, servers: Collection[str]) -> None:
        """Name its tools as if these had been configured from the start."""
        if (rivals := rivals_of(self.route.name, servers)) != self._rivals:
            self._rivals = rivals
            if self._listing is not None:
                await self._adopt(self._listing)

    async def forget(self, user: str) -> None:
        if self.route.config.per_user:
            if (connection := self._by_user.pop(user, None)) is not None:
                await connection.aclose()
            await self.logins.forget(user)

    async def aclose(self) -> None:
        self._is_closed = True
        if self._retry is not None:
            self._retry.cancel()
        self._publish((), ())
        connections = [self.shared, *self._by_user.values()]
        await asyncio.gather(*(connection.aclose() for connection in connections), *self._closing)

    def _connect(self, user: str | None) -> Connection:
        return Connection(
            self.route,
            partial(self.logins.auth, user),
            middleware=[listing.drop_bad_tools],
            on_news=partial(self._list, user),
            on_down=self._note_down if user is None else lambda: None,
        )

    async def _list(self, user: str | None, client: sdk.Client) -> None:
        if user is not None and self._listing is not None:
            await listing.pages(client.list_tools)  # the SDK takes each call's headers from it
            return
        offered = await listing.fetch(client, self.route.config)
        self._version = client.protocol_version
        if offered != self._listing:
            await self._adopt(offered)
        asyncio.get_running_loop().call_soon(self._on_change)

    async def _adopt(self, offered: listing.Listing) -> None:
        adapter = self._adapter()
        tools, self._skipped = await asyncio.to_thread(adapter.tools, offered)
        instructions.attach(offered.instructions, tools, self.route)
        if not self._is_closed:
            self._listing = offered
            self._publish(tools, adapter.skills(offered))
        for line in self._skipped:
            log(logging.WARNING, "mcp_tool_skipped", server=self.route.name, reason=line)

    def _note_down(self) -> None:
        log(logging.WARNING, "mcp_server_down", reason=str(self.shared.error))
        if self._listing is None:  # with no tools, no call would ever make it reconnect
            if isinstance(self.shared.error, LoginRequiredError):
                self._publish([self._adapter().login_tool()], ())
            else:
                if self._retry is not None:
                    self._retry.cancel()
                self._retry = self.route.clock.call_later(self.shared.backoff, self.shared.start)
        self._on_change()

    def _adapter(self) -> Adapter:
        taken = names_in_use(self._registry, excepting=self._tools)
        return Adapter(
            self._target, partial(names_of, self.route.name, rivals=self._rivals, taken=taken)
        )

    def _publish(self, tools: Sequence[Tool], skills: Sequence[Skill]) -> None:
        self._skills._publish(self.route.name, skills)
        taken, fresh = names_in_use(self._registry, excepting=self._tools), dict[str, Tool]()
        for tool in tools:
            if tool.name.lower() in taken or fresh.setdefault(tool.name, tool) is not tool:
                self._skipped = [*self._skipped, f"{tool.true_name}: its name is in use"]
        self._registry.replace(self._tools, fresh.values())
        self._tools = list(fresh.values())
