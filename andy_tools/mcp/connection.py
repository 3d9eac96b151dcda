"""One connection to a server. A task of its own opens and closes it; callers only borrow it."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, suppress
from contextvars import Context
from importlib.metadata import version
from pathlib import Path
from typing import Any

import httpx2

from andy_tools.mcp import sdk, transports
from andy_tools.mcp.config import ServerConfig
from andy_tools.mcp.errors import LoginRequiredError, McpError
from andy_tools.mcp.exchanges import CURRENT, Exchanges
from andy_tools.support import child
from andy_tools.support.clock import Clock, Timeout
from andy_tools.support.frozen import frozen
from andy_tools.support.text import SHORTEST_SECRET, one_line, redact

CONNECT_SECONDS = 60
MAX_BACKOFF_SECONDS = 60
_LONGEST_WAIT = 4  # a caller sits out a shorter backoff, and is refused during a longer one
_CLOSE_SECONDS = 6
_PROBE_SECONDS = 20


@frozen(kw_only=True)
class Route:
    """How to reach a server."""

    name: str
    config: ServerConfig
    folder: Path
    secrets: Sequence[str]
    clock: Clock
    noun: str = "MCP server"

    @property
    def title(self) -> str:
        return f"The {self.noun} {self.name!r}"


class Link:
    """One life of a connection, from its start until it is lost or closed."""

    client: sdk.Client

    def __init__(self, clock: Clock) -> None:
        self.exchanges = Exchanges(clock)
        self.is_settled = asyncio.Event()
        self.is_up = False
        self.is_over = False
        self.wake = asyncio.Event()
        self.tokens: deque[str] = deque(maxlen=8)
        self.process: child.Child | None = None
        self.status: int | None = None
        """The HTTP status of the latest POST."""

    def end(self) -> None:
        self.is_over = True
        self.wake.set()

    def observe(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self.status = response.status_code
            if response.is_success and (exchange := CURRENT.get()) is not None:
                exchange.is_accepted = True
        token = response.request.headers.get("authorization", "").rpartition(" ")[2]
        if len(token) >= SHORTEST_SECRET and token not in self.tokens:
            self.tokens.append(token)

    async def on_message(self, message: object) -> None:
        types = sdk.types
        changes = types.ToolListChangedNotification, types.ResourceListChangedNotification
        if isinstance(message, changes):
            self.wake.set()


class Connection:
    def __init__(
        self,
        route: Route,
        auth: Callable[[], Awaitable[httpx2.Auth | None]],
        *,
        middleware: Sequence[Any],
        on_news: Callable[[sdk.Client], Awaitable[None]],
        on_down: Callable[[], None],
    ) -> None:
        """`on_news` is called on connecting, and whenever the server's lists change."""
        self._route = route
        self._auth = auth
        self._middleware = middleware
        self._on_news = on_news
        self._on_down = on_down
        self._owners: set[asyncio.Task[None]] = set()
        self._failures = 0
        self._retry_at = 0.0
        self._is_closed = False
        self.link: Link | None = None
        self.error: McpError | None = None

    @property
    def backoff(self) -> float:
        return max(self._retry_at - self._route.clock.monotonic(), 0)

    async def borrow(self, *, is_urgent: bool = False) -> Link:
        """Connect if need be. Giving up the wait harms nobody else."""
        if self.link is None and self.error is not None and self.backoff and not is_urgent:
            if self.backoff > _LONGEST_WAIT:
                raise McpError(f"{self.error} The next try is in {self.backoff:.0f} s.")
            await self._route.clock.sleep(self.backoff)
        link = self.start()
        await link.is_settled.wait()
        if not link.is_up:
            error = self.error or McpError(f"{self._route.title} was closed.")
            raise error.with_traceback(None)
        return link

    def start(self) -> Link:
        if self._is_closed:
            raise McpError(f"{self._route.title} was closed.")
        if self.link is None or (self.link.is_up and self.link.is_over):
            self.link = link = Link(self._route.clock)
            # A fresh context, so that the connection keeps nothing of the run that opened it.
            owner = asyncio.create_task(self._own(link), context=Context())
            self._owners.add(owner)
            owner.add_done_callback(self._owners.discard)
            owner.add_done_callback(lambda _: link.is_settled.set())
        return self.link

    async def aclose(self) -> None:
        self._is_closed = True
        if self.link is not None:
            self.link.end()
        if owners := set(self._owners):
            if self.link is None or self.link.is_up:
                _, owners = await asyncio.wait(owners, timeout=_CLOSE_SECONDS)
            for owner in owners:
                owner.cancel()
            if owners:
                await asyncio.wait(owners)

    async def _own(self, link: Link) -> None:
        cause: BaseException = ConnectionError("the connection was lost")
        try:
            async with AsyncExitStack() as stack:
                with Timeout(self._route.clock, CONNECT_SECONDS):
                    await self._open(link, stack)
                link.is_up, self.error, self._failures = True, None, 0
                link.is_settled.set()
                await self._follow(link)
        except Exception as error:
            cause = error
        finally:
            link.end()
            link.exchanges.close()
            if self.link is link:
                self.link = None
                if not self._is_closed:
                    self._note_failure(cause, link)

    async def _open(self, link: Link, stack: AsyncExitStack) -> None:
        config, folder = self._route.config, self._route.folder
        if config.url:
            auth = await self._auth()
            # Loading the certificates takes a while.
            http = await asyncio.to_thread(transports.http_client, config, auth, link.observe)
            stack.push_async_callback(http.aclose)
            transport = transports.over_http(config, http)
        else:
            program = child.running(config.argv, folder / Path(config.cwd).expanduser(), config.env)
            link.process = await stack.enter_async_context(program)
            transport = transports.over_pipes(link.process, link.end)
        client = sdk.Client(
            transport,
            client_info=sdk.types.Implementation(name="andy", version=version("andy-engine")),
            message_handler=link.on_message,
            elicitation_callback=link.exchanges.on_question,
            extensions=[sdk.SkillsClientExtension()],
            middleware=self._middleware,
            cache=None,
            validate_tool_results=False,  # by then the call has run, and must not look failed
        )
        link.client = await stack.enter_async_context(client)
        if client.protocol_version in sdk.MODERN_PROTOCOL_VERSIONS:
            is_listening = asyncio.Event()
            listening = asyncio.create_task(self._listen(link, is_listening))
            stack.callback(listening.cancel)
            with suppress(TimeoutError):
                await asyncio.wait_for(is_listening.wait(), 1)
        await self._on_news(client)

    async def _follow(self, link: Link) -> None:
        while not link.is_over:
            await link.wake.wait()
            link.wake.clear()
            if not link.is_over:
                # If the new lists cannot be had, the old ones stand.
                with suppress(Exception), Timeout(self._route.clock, _PROBE_SECONDS) as patience:
                    await self._on_news(link.client)
                if patience.expired and not link.exchanges.open:
                    raise McpError("it has stopped answering")
                await asyncio.sleep(0.1)  # a server may announce a change on every listing

    async def _listen(self, link: Link, is_listening: asyncio.Event) -> None:
        """On 2026-07-28, changes arrive only while a subscription is open."""
        tools, pause = link.client.server_capabilities.tools, 1.0
        while tools is not None and tools.list_changed:
            with suppress(Exception):
                async with link.client.listen(tools_list_changed=True) as changes:
                    if is_listening.is_set():  # there was a gap
                        link.wake.set()
                    is_listening.set()
                    async for _ in changes:
                        link.wake.set()
            is_listening.set()
            await asyncio.sleep(pause := min(pause * 2, MAX_BACKOFF_SECONDS))
        is_listening.set()

    def _note_failure(self, cause: BaseException, link: Link) -> None:
        self.error = self.explain(cause, link)
        self._failures += not link.is_up
        is_worth_waiting = self._failures > 0 and not isinstance(self.error, LoginRequiredError)
        backoff = min(2.0 ** min(self._failures - 2, 10), MAX_BACKOFF_SECONDS) * is_worth_waiting
        self._retry_at = self._route.clock.monotonic() + backoff
        self._on_down()

    def explain(self, error: BaseException, link: Link) -> McpError:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error.__cause__, McpError):  # the SDK wraps what a token function raises
            error = error.__cause__
        server = self._route.title
        if isinstance(error, sdk.oauth.AuthorizationRequiredError):
            return LoginRequiredError(f"{server} needs a login.", error.challenge)
        if self._route.config.per_user and link.status in (401, 403):
            return LoginRequiredError(f"{server} needs a user's token.")
        is_cut = isinstance(error, sdk.ConnectionClosedError | ConnectionError)
        if isinstance(error, TimeoutError):
            cause = f"it did not answer within {CONNECT_SECONDS} s"
        elif link.process is not None and link.process.exited.is_set() and is_cut:
            cause = link.process.last_words
        elif isinstance(error, OSError) and error.filename:
            cause = f"{error.filename}: {error.strerror}"
        elif isinstance(error.__cause__ or error, httpx2.ConnectError):
            cause = f"it cannot be reached ({error.__cause__ or error})"
        elif link.status is not None and link.status >= 400:
            cause = f"it answered HTTP {link.status}"
        else:
            cause = str(error) or type(error).__name__
        cause = one_line(redact(cause, [*self._route.secrets, *link.tokens]), 500).removesuffix(".")
        return McpError(f"{server} is not available: {cause}.")
