"""The page of MCP servers."""

import asyncio
from collections.abc import Iterator, Mapping

from textual.widget import Widget
from textual.widgets import Static

from andy_engine.cli.configuration.masking import MaskedLine
from andy_engine.cli.configuration.servers import Server, Servers, is_address
from andy_engine.cli.full_screen.settings.fields import Line, Pairs
from andy_engine.cli.full_screen.settings.page import Action, Page, note
from andy_engine.cli.showing import counted, visible

_STATES = {
    "ready": ("●", "Running"),
    "connecting": ("…", "Starting"),
    "failed": ("✖", "Failed"),
    "needs_login": ("◌", "Needs a login"),
    "disabled": ("○", "Off"),
    None: ("○", "Saved, and not applied yet"),
}
_MAX_REASON = 400


class ServersPage(Page):
    TITLE = "MCP servers"

    def on_mount(self) -> None:
        self._stop_listening = self.workspace.container.mcp().changed.subscribe(self._restate)

    def on_unmount(self) -> None:
        self._stop_listening()

    def on_input_changed(self) -> None:
        self._show_what_fits()

    def read(self) -> None:
        self._servers = Servers(self.workspace).by_name

    def labels(self) -> Mapping[str, str]:
        return {name: f"{self._state(name)[0]} {name}" for name in self._servers}

    def rows(self) -> Iterator[Widget]:
        server = self._servers.get(self.current or "", Server({}))
        self._line = MaskedLine(server.line)
        yield note(self._status())
        yield Line("name", "Name", self.current, "the start of its tools' names")
        yield Line("line", "Command, URL", self._line.shown, "npx -y some-server, or https://…")
        yield Pairs("env", "Environment", server.pairs("env"))
        yield Pairs("headers", "Headers", server.pairs("headers"))
        place = f"In {server.file or 'mcp_config'}. " if self.current else ""
        yield note(f"{place}A value may be ${{NAME}}, to take it from a variable.").add_class("gap")

    def actions(self) -> Mapping[str, Action]:
        if self.current is None:
            return {"Save": self.save}
        return {
            "Save": self.save,
            "Disable" if self._servers[self.current].is_enabled else "Enable": self._switch,
            "Apply now": self._apply,
            "Remove": self._remove,
        }

    async def show(self) -> None:
        await super().show()
        self._show_what_fits()

    async def write(self) -> None:
        fields, servers = self.fields, Servers(self.workspace)
        changes = {key: value for key, value in self.edits.items() if fields[key].display}
        if changes.get("line"):
            changes["line"] = self._line.restored(changes["line"])
        name = fields["name"].value or ""
        servers.edit(self.current, name if "name" in changes else self.current or "", changes)
        await self._finish(servers, name, f"Save {name}?")

    async def _switch(self) -> None:
        if (name := self.current) and await self.may_discard():
            (servers := Servers(self.workspace)).switch(name)
            verb = "Disable" if servers.by_name[name].is_enabled else "Enable"
            await self._finish(servers, name, f"{verb} {name}?")

    async def _remove(self) -> None:
        (servers := Servers(self.workspace)).remove(name := self.current or "")
        if await self.ask(f"Remove {name}?", "Keep", "Remove") == "Remove":
            await self._finish(servers, name, f"Stop {name} now?")

    async def _finish(self, servers: Servers, name: str, question: str) -> None:
        text = f"{question} The sessions of this folder share its tools."
        if (answer := await self.ask(text, "Apply now", "Save only", "Back")) in (None, "Back"):
            return
        said = await servers.save()
        if answer == "Save only":
            said += " Apply now, /mcp reload or the next start applies it."
        await self.load(name, said)
        if answer == "Apply now":
            await self._apply()

    async def _apply(self) -> None:
        """Servers may take long to start, and carry on if the dialog closes."""
        reloading = asyncio.ensure_future(self.workspace.reload_servers())
        reloading.add_done_callback(self._applied)
        _RELOADS.add(reloading)

    def _applied(self, reloading: asyncio.Future[None]) -> None:
        _RELOADS.discard(reloading)
        if not reloading.cancelled() and (error := reloading.exception()) and self.is_attached:
            self.say(str(error), is_problem=True)
        self._restate()

    def _restate(self, _: object = None) -> None:
        async def restate() -> None:
            self.relabel()
            for status in self.form.query(".note").results(Static):
                status.update(visible(self._status()))
                break

        if self.is_attached:
            self.call_later(self.act, restate)

    def _state(self, name: str) -> tuple[str, str]:
        status = self.workspace.container.mcp().status.get(name)
        return _STATES[status.state if status else None]

    def _status(self) -> str:
        if (name := self.current) is None:
            return "A new server."
        status, said = self.workspace.container.mcp().status.get(name), " ".join(self._state(name))
        if status is None:
            return f"{said}."
        if status.state == "ready":
            said += f", with {counted(len(status.tools), 'tool')}"
        reason = f"Run /mcp login {name}." if status.state == "needs_login" else status.reason
        if (status.state != "disabled") != self._servers[name].is_enabled:
            reason = "The saved change is not applied yet."
        return f"{said}. {reason[:_MAX_REASON]}"

    def _show_what_fits(self) -> None:
        if {"line", "env", "headers"} <= (fields := self.fields).keys():
            is_remote = is_address(fields["line"].value or "")
            fields["env"].display, fields["headers"].display = not is_remote, is_remote


_RELOADS: set[asyncio.Future[None]] = set()  # the loop itself would not keep them alive
