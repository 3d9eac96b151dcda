"""A session's conversation, and the others in the store."""

from datetime import datetime
from typing import Any

from andy_engine.commands.dashboard import dashboard
from andy_engine.commands.services import CommandServices, Table, columns, counted, sessions_around
from andy_engine.events.types import ContinuationProgress
from andy_engine.sessions import Session
from andy_engine.sessions.manager import activity_of
from andy_engine.sessions.session import core_of
from andy_tools.support.text import one_line

_FORMATS: dict[str, Any] = {"": "markdown", "full": "full-markdown", "json": "json"}
_DAY_SECONDS = 86_400


def register(table: Table, services: CommandServices) -> None:
    sessions = table.sessions

    @table.add("help")
    async def help(_: Session, __: str) -> str:
        """List the commands."""
        return columns(
            (f"/{n} {c.usage}", one_line(c.description, 100))
            for n, c in sessions.commands.all().items()
        )

    @table.add("stats", ["7", "30", "all"], usage="[DAYS|all]")
    async def stats(session: Session, argument: str) -> str:
        """Show where the tokens went in the last 7 days, or so many days, or `all`."""
        days, since, period = argument.lower() or "7", 0.0, "all time"
        if days != "all":
            if not (days.isdecimal() and len(days) < 9 and int(days)):
                raise ValueError("Give a number of days, or all.")
            since = core_of(session).services.clock.now() - int(days) * _DAY_SECONDS
            period = f"the last {counted(int(days), 'day')}"
        found = await activity_of(sessions_around(session), since)
        return dashboard(period, found, (await session.state()).usage)

    @table.add("compress")
    async def compress(session: Session, _: str) -> str:
        """Write a checkpoint now, and show it."""
        (before, _limit), heard = await session.context_size(), list[ContinuationProgress]()
        unsubscribe = session.continuation_progress.subscribe(heard.append)
        try:
            await session.compact()
        finally:
            unsubscribe()
        if not (written := [each.checkpoint for each in heard if each.checkpoint is not None]):
            return "There is nothing to compress."
        after, _limit = await session.context_size()
        return f"The context went from about {before:,} tokens to {after:,}.\n{written[-1]}"

    @table.add("clear")
    async def clear(session: Session, _: str) -> str:
        """Empty the model's context. The record is kept."""
        await session.clear()
        return "The model starts afresh."

    @table.add("sessions", ["all"], usage="[all]")
    async def list_sessions(session: Session, scope: str) -> str:
        """List this folder's sessions, or `all`."""
        found = await sessions_around(session).list(
            30, folder=None if scope == "all" else await services.folder(session)
        )
        rows = (
            (
                info.id + " *" * (info.id == session.id),
                f"{datetime.fromtimestamp(info.updated):%Y-%m-%d %H:%M}",
                (info.folder or "") * (scope == "all"),
                info.title,
            )
            for info in found
            if info.title
        )
        return columns(rows, "There are none.")

    @table.add("export", ["full", "json"], usage="[full|json]")
    async def export(session: Session, detail: str) -> str:
        """Give the conversation as Markdown: readable, `full`, or else `json`."""
        if detail not in _FORMATS:
            raise ValueError("Give full, json or nothing.")
        return await session.export(_FORMATS[detail])
