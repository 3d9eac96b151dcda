"""Sub-agents, background commands and side questions."""

from contextlib import suppress

from andy_engine.commands.services import CommandServices, Table, columns, split, use_tool
from andy_engine.delegation.children import ChildInfo
from andy_engine.delegation.types import type_named
from andy_engine.sessions import Session
from andy_tools.support.text import one_line


def register(table: Table, services: CommandServices) -> None:
    async def ids(session: Session, *verbs: str) -> list[str]:
        return [f"{verb} {child.id}" for child in await session.children.list() for verb in verbs]

    async def agent_arguments(session: Session) -> list[str]:
        return [*services.delegation().types, *await ids(session, "send", "open")]

    @table.add("btw", usage="QUESTION")
    async def btw(session: Session, question: str) -> str:
        """Ask a side question, which the agent will not remember."""
        if not question:
            raise ValueError("Ask something, as in /btw why did it do that?")
        result = await session.side_question(question)
        if not result.success:
            raise RuntimeError(result.provider_error or result.stop_reason)
        return result.response

    @table.add("agents", agent_arguments, usage="[TYPE|send ID TEXT|open ID]")
    async def agents(session: Session, argument: str) -> str:
        """List the types of sub-agent, show one, `send ID TEXT` or `open ID`."""
        types, (verb, rest) = services.delegation().types, split(argument)
        if verb == "send":
            return _report(await session.children.send(*split(rest)))
        if verb == "open":
            return await session.export("markdown", child=rest)
        if verb:
            kind = types[type_named(verb, types)]
            return (
                f"For the parent: {kind.description}\nFor the child: {kind.briefing or '(nothing)'}"
            )
        return columns(
            (name, t.model or "", f"{t.max_turns} turns" if t.max_turns else "", t.description)
            for name, t in types.items()
        )

    @table.add("tasks", lambda session: ids(session, "output", "stop"), usage="[output ID|stop ID]")
    async def tasks(session: Session, argument: str) -> str:
        """List sub-agents and background commands, or `output ID` or `stop ID`."""
        (verb, name), children = split(argument), await session.children.list()
        if not verb:
            lines = []
            with suppress(ValueError):  # with no model, nothing has run
                commands = await use_tool(session, "task_list")
                lines = [] if commands.is_error else commands.text.splitlines()
            rows = (
                (c.id, c.type, c.stop_reason or c.status, one_line(c.task, 80)) for c in children
            )
            return (
                "\n".join([columns(rows), *(line for line in lines if line[:1].isdigit())]).strip()
                or "There are none."
            )
        if verb not in ("output", "stop") or not name:
            raise ValueError("Use /tasks, /tasks output ID or /tasks stop ID.")
        if name.isdecimal():
            return (await use_tool(session, f"task_{verb}", task_id=int(name))).text
        if verb == "stop":
            return _report(await session.children.stop(name))
        if (child := next((child for child in children if child.id == name), None)) is None:
            raise LookupError(f"There is no agent {name!r}.")
        return _report(child)


def _report(child: ChildInfo) -> str:
    return f"[{child.id}: {child.stop_reason or child.status}]\n{child.report}".strip()
