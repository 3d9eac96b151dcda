"""MCP servers, plugins and skills."""

import json
from pathlib import Path

from andy_engine.commands.services import CommandServices, Table, columns, split
from andy_engine.sessions import Session
from andy_tools.support.text import one_line


def register(table: Table, services: CommandServices) -> None:
    def server_arguments(_: Session) -> list[str]:
        return [
            "reload",
            *(verb + name for name in services.mcp().status for verb in ("", "login ")),
        ]

    def plugin_arguments(_: Session) -> list[str]:
        plugins = services.plugins()
        return [
            *(f"load {n}" for n in plugins.installed()),
            *(f"unload {p.name}" for p in plugins.loaded),
        ]

    @table.add("mcp", server_arguments, usage="[NAME|reload|login NAME]", is_shared=True)
    async def mcp(_: Session, argument: str) -> str:
        """List the MCP servers, show one's tools, `reload` or `login NAME`."""
        connections, (verb, name) = services.mcp(), split(argument)
        if verb == "reload":
            await connections.reload()
        elif verb == "login":
            await connections.login(name)
        elif (server := connections.status.get(argument)) is not None:
            left_out = (f"Left out: {reason}" for reason in server.skipped)
            return "\n".join([server.reason or server.state, *server.tools, *left_out])
        elif verb:
            raise ValueError(f"There is no MCP server {argument!r}.")
        rows = (
            (s.name, s.state, s.reason or f"{len(s.tools)} tools")
            for s in connections.status.values()
        )
        return columns(rows, "No MCP server is configured.")

    @table.add("plugin", plugin_arguments, usage="[load SOURCE|unload NAME]", is_shared=True)
    async def plugin(session: Session, argument: str) -> str:
        """List the plugins, `load SOURCE [JSON settings]` or `unload NAME`."""
        plugins, (verb, rest) = services.plugins(), split(argument)
        if verb == "load" and rest:
            source, brace, given = rest.partition("{")
            name = source.strip()
            place = (
                name
                if name in plugins.installed()
                else await services.folder(session) / Path(name).expanduser()
            )
            await plugins.load(place, settings=json.loads(brace + given or "{}"))
        elif verb == "unload":
            await plugins.unload(rest)
        elif verb:
            raise ValueError("Use /plugin, /plugin load SOURCE or /plugin unload NAME.")
        loaded = {p.name: ", ".join(p.tools) for p in plugins.loaded}
        rows = [(name, "loaded", tools) for name, tools in loaded.items()]
        rows += [(name, "installed", "") for name in plugins.installed() if name not in loaded]
        done = f"Unloaded {rest}.\n" if verb == "unload" else ""
        return done + columns(rows, "There are no plugins.")

    @table.add("skills")
    async def skills(_: Session, __: str) -> str:
        """List the skills, and every file that was skipped."""
        (found := services.skills()).refresh()
        lines = (
            f"{s.name}{'' if s.for_model else ' (yours only)'}: "
            f"{one_line(s.description, 100)}\n  {s.source}"
            for s in found
        )
        return (
            "\n".join([*lines, *(f"Skipped: {line}" for line in found.skipped)])
            or "There are no skills."
        )
