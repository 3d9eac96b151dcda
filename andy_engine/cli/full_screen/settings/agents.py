"""The page of agent types."""

from collections.abc import Iterator, Mapping

from textual.widget import Widget

from andy_engine import AgentType
from andy_engine.cli.configuration import agent_types, providers
from andy_engine.cli.configuration.agent_types import SHIPPED
from andy_engine.cli.configuration.draft import Draft
from andy_engine.cli.full_screen.settings.fields import (
    Choice,
    Line,
    Paragraph,
    Tick,
    as_typed,
    names_in,
    whole_number,
)
from andy_engine.cli.full_screen.settings.page import Action, Page, note
from andy_engine.cli.spelling import normal


class AgentsPage(Page):
    TITLE = "Agents"

    def read(self) -> None:
        self._settings = Draft(self.workspace).settings
        self._types = agent_types.in_effect(self._settings)

    def labels(self) -> Mapping[str, str]:
        return {name: f"  {name}{' (changed)' * self._is_changed(name)}" for name in self._types}

    def rows(self) -> Iterator[Widget]:
        kind, models = self._types.get(self.current or "", AgentType()), self._settings
        if self.current in SHIPPED:
            yield note("Shipped with Andy. Only what you change is saved.")
        else:
            yield Line("name", "Name", self.current, "what a parent asks for")
        yield Paragraph("description", "Description", kind.description, "the parent chooses by it")
        yield Paragraph("briefing", "Briefing", kind.briefing, "what the child is told")
        model = kind.model and normal(kind.model)
        yield Choice("model", "Model", model, providers.instances(models), "its parent's")
        yield Line("max_turns", "Turns", kind.max_turns, "no limit of its own")
        yield Line("tools", "Tools", as_typed(kind.tools), "all; or names, such as read_file")
        yield Tick("read_only", "Read-only", kind.read_only, "Only tools that change nothing")

    def actions(self) -> Mapping[str, Action]:
        if self.current is None or (self.current in SHIPPED and not self._is_changed(self.current)):
            return {"Save": self.save}
        label = "Reset to shipped" if self.current in SHIPPED else "Remove"
        return {"Save": self.save, label: self._remove}

    async def write(self) -> None:
        changes = self.edits
        name = changes.pop("name", self.current) or ""
        if "max_turns" in changes:
            changes["max_turns"] = whole_number(changes["max_turns"], "Turns")
        if "tools" in changes:
            changes["tools"] = names_in(changes["tools"])
        draft = agent_types.edit(self.workspace, self.current, name, changes)
        await self.load(normal(name), await draft.save())

    def _is_changed(self, name: str) -> bool:
        return name in SHIPPED and self._types[name].model_dump() != SHIPPED[name].model_dump()

    async def _remove(self) -> None:
        name = self.current or ""
        text, verb = f"Remove {name}?", "Remove"
        if name in SHIPPED:
            text, verb = f"Drop your changes to {name}?", "Reset"
        if await self.ask(text, "Keep", verb) == verb:
            await self.load(name, await agent_types.remove(self.workspace, name).save())
