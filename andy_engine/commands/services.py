"""What the commands work with."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from andy_engine.delegation.tools import Delegation
from andy_engine.llm.config import instance_key
from andy_engine.llm.pool import ProviderPool
from andy_engine.runtime.scoping import in_scope
from andy_engine.sessions import OwnedSessions, Session, Sessions
from andy_engine.sessions.commands import CommandOutput
from andy_engine.sessions.session import core_of, view_of
from andy_engine.settings import Settings
from andy_engine.stores.errors import SessionBusyError, StoreError
from andy_tools.calls import MaybeAwaitable, Refuse
from andy_tools.context import ToolContext
from andy_tools.permissions.grants import is_trusted
from andy_tools.permissions.rules import Permissions
from andy_tools.results import ToolResult
from andy_tools.support.frozen import frozen

if TYPE_CHECKING:
    from andy_tools.mcp import McpConnections
    from andy_tools.plugins import Plugins
    from andy_tools.skills import Skills

Handler = Callable[[Session, str], Awaitable[CommandOutput]]
Completer = Callable[[Session], MaybeAwaitable[Iterable[str]]]


@frozen(kw_only=True)
class CommandServices:
    settings: Settings
    pool: ProviderPool
    delegation: Callable[[], Delegation]
    skills: Callable[[], "Skills"]
    plugins: Callable[[], "Plugins"]
    mcp: Callable[[], "McpConnections"]

    async def folder(self, session: Session) -> Path:
        chosen = (await session.options()).get("working_directory")
        return Path(chosen or self.settings.working_directory or ".").expanduser().resolve()

    async def is_trusted(self, session: Session) -> bool:
        """Whether its folder is trusted, by the rules or by a stored grant."""
        rules = self.settings.permissions.plus(await own_permissions(session))
        return rules.trusted or is_trusted(await self.folder(session), self.settings.data_directory)

    async def instance(self, session: Session) -> str:
        """The name of its model in the pool. Empty if there is none."""
        return instance_key((await session.options()).get("model") or self.pool.default or "")


class Table:
    def __init__(self, sessions: Sessions) -> None:
        self.sessions = sessions

    def add(
        self,
        name: str,
        arguments: Sequence[str] | Completer = (),
        *,
        usage: str = "",
        is_prompt: bool = False,
        is_shared: bool = False,
    ) -> Callable[[Handler], None]:
        """The handler's docstring is its help. One that `is_shared` is not an owner's to use."""

        def register(handler: Handler) -> None:
            complete = arguments if callable(arguments) else lambda _: arguments
            guarded = _hosts_only(handler) if is_shared else handler
            self.sessions.commands.register(
                name,
                telling(guarded),
                handler.__doc__ or "",
                complete,
                usage=usage,
                is_prompt=is_prompt,
            )

        return register


async def own_permissions(session: Session) -> Permissions:
    return Permissions.model_validate((await session.options()).get("permissions") or {})


def sessions_around(session: Session) -> Sessions:
    """The sessions that this session's commands may see."""
    sessions: Sessions = view_of(session)
    return sessions


def _hosts_only(handler: Handler) -> Handler:
    async def handle(session: Session, argument: str) -> CommandOutput:
        if isinstance(sessions_around(session), OwnedSessions):
            return Refuse("This command concerns the whole service, so only the host can use it.")
        return await handler(session, argument)

    return handle


def telling(handler: Handler) -> Handler:
    """Wrap a handler, so that what the user got wrong is its refusal and not an exception."""

    async def handle(session: Session, argument: str) -> CommandOutput:
        try:
            return await handler(session, argument.strip())
        except SessionBusyError:
            return Refuse("A run is going. Stop it, or wait for it, first.")
        except StoreError:
            raise
        except (ValueError, LookupError, RuntimeError, OSError) as problem:
            return Refuse(str(problem))

    return handle


async def use_tool(session: Session, name: str, **arguments: Any) -> ToolResult:
    """Run a tool through the session's own hooks and gate."""
    run = await core_of(session).run_at_hand()

    async def use() -> ToolResult:
        # There is no call in the journal, so none that could pause or reach a child.
        toolbox = run.toolbox.fronted([*run.toolbox.behind.values()])
        scope, executor = (
            replace(run.scope, toolbox=toolbox, prompt=None),
            run.setup.options["executor"],
        )
        return await executor.execute(name, arguments, run.tool_context(ToolContext), scope=scope)

    return await (use() if run.is_live else in_scope(run, use))


def split(argument: str) -> tuple[str, str]:
    first, *rest = argument.split(None, 1) or [""]
    return first, "".join(rest)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def columns(rows: Iterable[Sequence[object]], empty: str = "") -> str:
    table = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in table) or empty
