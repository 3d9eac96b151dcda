"""A session's conversation, and the others in the store."""

from datetime import UTC, datetime, timedelta
from typing import Any

from andy_engine.commands.services import CommandServices, Table, columns, sessions_around
from andy_engine.journal.usage import Usage
from andy_engine.sessions import Session
from andy_engine.sessions.session import core_of
from andy_tools.support.text import one_line

_FORMATS: dict[str, Any] = {"": "markdown", "full": "full-markdown", "json": "json"}
_MAX_DAYS = 10_000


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
    async def stats(session: Session, days: str) -> str:
        """Show what this session has used or, with a number of days or `all`, every session."""
        if not days:
            return _spending((await session.state()).usage)
        if days != "all" and not (days.isdecimal() and len(days) < 9):
            raise ValueError("Give a number of days, or all.")
        now = datetime.fromtimestamp(core_of(session).services.clock.now(), UTC)
        found = await sessions_around(session).statistics(
            since=None if days == "all" else now - timedelta(min(int(days), _MAX_DAYS))
        )
        rows = [("Total", _spending(found.total))]
        rows += [
            (key, _spending(u)) for key, u in (*found.by_model.items(), *found.by_period.items())
        ]
        rows += [
            (key, f"{n.calls:,} calls, {n.failures:,} failed") for key, n in found.by_tool.items()
        ]
        return columns(rows)

    @table.add("compress")
    async def compress(session: Session, _: str) -> str:
        """Write a checkpoint now."""
        await session.compact()
        return "The conversation is compressed."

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


def _spending(usage: Usage) -> str:
    cost = "an unknown cost" if usage.cost is None else f"${usage.cost:.4f}"
    return f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out, {cost}."
