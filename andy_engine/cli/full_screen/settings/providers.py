"""The page of model instances."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import count
from typing import Any

from rich.text import Text
from textual.widget import Widget
from textual.widgets import Collapsible, Input, OptionList

from andy_engine import ModelSettings
from andy_engine.cli.configuration import ConfigurationError, endpoints, providers
from andy_engine.cli.configuration.draft import Draft
from andy_engine.cli.configuration.endpoints import KINDS, Kind
from andy_engine.cli.configuration.masking import MaskedLine, hint
from andy_engine.cli.full_screen.settings.fields import (
    Choice,
    Field,
    Line,
    Pairs,
    Tick,
    as_typed,
    names_in,
    whole_number,
)
from andy_engine.cli.full_screen.settings.page import Action, Menu, Page, note
from andy_engine.cli.full_screen.settings.prompts import ModelPicker
from andy_engine.cli.spelling import normal

_LEVELS = ("off", "minimal", "low", "medium", "high")
_FORMATS = ("openai-compatible", "openai", "anthropic", "gemini", "litellm", "local")
_ASKING = "Asking the endpoint for its models…"


class ProvidersPage(Page):
    TITLE = "Providers"
    _kind: Kind | None = None
    """The kind of the provider that is being added."""

    def read(self) -> None:
        self._settings, self._kind = Draft(self.workspace).settings, None
        self._instances = providers.instances(self._settings)

    def labels(self) -> Mapping[str, str]:
        default = providers.default(self._settings)
        reviewer = normal(self._settings.reviewer_model or "")
        return {
            name: f"{'★' if name == default else ' '} {name}{' ◆' * (name == reviewer)}"
            for name in self._instances
        }

    def rows(self) -> Iterable[Widget]:
        if self.current is not None:
            return self._fields(self.current, self._instances[self.current])
        if (kind := self._kind) is not None:
            names = (f"{kind.name}{number if number > 1 else ''}" for number in count(1))
            name = next(each for each in names if each not in self._instances)
            given = {"provider": kind.provider, "base_url": kind.base_url or None}
            return self._fields(name, ModelSettings().model_copy(update=given))
        cards = (Text.assemble(f"{kind.title:<16}", (_about(kind), "dim")) for kind in KINDS)
        welcome = "" if self._instances else "Andy needs a model. "
        return note(f"{welcome}Choose who serves it."), Menu(*cards, compact=True, name="kinds")

    def actions(self) -> Mapping[str, Action]:
        if self.current is None:
            return (
                {"Save": self.save, "Models…": self._pick, "Back": self._back} if self._kind else {}
            )
        return {
            "Save": self.save,
            "Models…": self._pick,
            "★ Default": self._make_default,
            "◆ Reviewer": self._toggle_reviewer,
            "Remove": self._remove,
        }

    async def enter(self) -> None:
        await super().enter()
        if not self._instances:
            self.focus_form()

    async def choose(self, name: str | None) -> None:
        self._kind = None
        await super().choose(name)

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        if event.option_list.name == "kinds":
            self.act(partial(self._begin, KINDS[event.option_index]))

    def submitted(self, field: Field) -> None:
        """Enter leads from the key to the list of models, and from the model to Save."""
        if field.key in ("api_key", "api_key_env", "model") and not self.fields["model"].value:
            self.act(self._pick)
        elif field.key == "model":
            self.focus_button("Save")
        else:
            super().submitted(field)

    async def write(self) -> None:
        if not self.fields["model"].value and self.fields["provider"].value != "local":
            await self._pick()
            if not self.fields["model"].value:
                return
        name, changes = self.fields["name"].value or "", self._changes()
        asked = endpoints.changed(self._instances.get(self.current or ""), changes)
        draft = providers.edit(self.workspace, self.current, name, changes)
        doubt = await self.wait_for(_ASKING, partial(endpoints.doubt, self._settings, asked))
        if doubt is None or (
            doubt and await self.ask(doubt, "Back", "Save anyway") != "Save anyway"
        ):
            return
        is_first, said = not self._instances, await draft.save()
        if is_first:
            said += f" {name} is the default model. Close this to begin."
        await self.load(normal(draft.renamed[1] if draft.renamed else name), said)
        if is_first:
            self.focus_button("Close")

    def _fields(self, name: str, instance: ModelSettings) -> Iterator[Widget]:
        self._address = MaskedLine(instance.base_url or "")
        key, variable = instance.api_key, self._kind.key_variable if self._kind else ""
        key_note = f"paste it, or leave empty for {variable}" if variable else "none"
        prices = instance.prices and f"{instance.prices.input}, {instance.prices.output}"
        headers = {k: value.get_secret_value() for k, value in instance.headers.items()}
        is_server = instance.provider == "openai-compatible"
        address_note = "such as http://localhost:8000/v1" if is_server else "the vendor's own"
        is_routed = instance.provider == "litellm"
        model_note = "such as groq/llama-3.3-70b" if is_routed else "Enter lists them"
        yield Line("name", "Name", name)
        yield Line("base_url", "Endpoint", self._address.shown, address_note)
        key_note = hint(key.get_secret_value()) if key else key_note
        yield Line("api_key", "Key", None, key_note, is_secret=True)
        yield Line(
            "api_key_env", "Key variable", instance.api_key_env, "or a variable that holds it"
        )
        yield Line("model", "Model", instance.model, model_note)
        yield Choice("thinking", "Thinking", instance.thinking, _LEVELS, "the model's own")
        yield Collapsible(
            Choice("provider", "Speaks", instance.provider, _FORMATS, "by its name and address"),
            Line("context_window", "Window", instance.context_window, "in tokens"),
            Line("prices", "Prices", prices, "$ per million in and out, as 3, 15"),
            Line("fallback", "Fallback", as_typed(instance.fallback), "those below it; or: none"),
            Pairs("headers", "Headers", headers),
            *([Tick("forget", "Saved key", False, "Forget it")] if key else []),
            title="Advanced",
        )

    def _changes(self) -> dict[str, Any]:
        changes = self.edits
        if self.current is None:
            values = {key: field.value for key, field in self.fields.items()}
            changes = {key: value for key, value in values.items() if value}
        changes.pop("name", None)
        if changes.get("base_url"):
            changes["base_url"] = self._address.restored(changes["base_url"])
        if "context_window" in changes:
            changes["context_window"] = whole_number(changes["context_window"], "The window")
        if "fallback" in changes:
            changes["fallback"] = names_in(changes["fallback"])
        if changes.get("prices"):
            changes["prices"] = _prices(changes["prices"])
        if variable := changes.get("api_key_env"):
            if changes.get("api_key"):
                raise ConfigurationError("Give a key or a variable, not both.")
            if not (variable.isupper() or variable in os.environ):
                raise ConfigurationError("Key variable takes a name, such as MY_KEY, not the key.")
        if changes.pop("forget", False) or variable:  # a saved key would win over the variable
            changes.setdefault("api_key", None)
        elif changes.get("api_key") and self.fields["api_key_env"].value:
            changes["api_key_env"] = None
        return changes

    async def _begin(self, kind: Kind) -> None:
        self._kind = kind
        await self.show()
        first = "api_key" if kind.key_variable else "base_url"
        self.fields["model" if kind.provider == "litellm" else first].control.focus()

    async def _back(self) -> None:
        if await self.may_discard():
            await self.choose(None)
            self.focus_form()

    async def _pick(self) -> None:
        box, settings = self.fields["model"].query_one(Input), self._settings
        asked = endpoints.changed(self._instances.get(self.current or ""), self._changes())
        self.say("")
        try:
            names = await self.wait_for(_ASKING, partial(endpoints.list_models, settings, asked))
        except ConfigurationError as problem:
            advice = "Check the endpoint and the key, or type the model's name."
            raise ConfigurationError(f"{str(problem).rstrip('.')}. {advice}") from None
        facts = partial(endpoints.facts, settings, asked)
        if names is not None and (
            name := await self.app.push_screen_wait(ModelPicker(names, facts))
        ):
            box.value = name
            self.focus_button("Save")

    async def _make_default(self) -> None:
        if (name := self.current) and await self.may_discard():
            await self.load(name, await providers.make_default(self.workspace, name).save())

    async def _toggle_reviewer(self) -> None:
        if (name := self.current) and await self.may_discard():
            await self.load(name, await providers.toggle_reviewer(self.workspace, name).save())

    async def _remove(self) -> None:
        draft = await providers.remove(self.workspace, self.current or "")
        text = f"Remove {self.current}, with its key and each setting that names it?"
        if await self.ask(text, "Keep", "Remove") == "Remove":
            await self.load(None, await draft.save())


def _about(kind: Kind) -> str:
    has_key = kind.key_variable and os.environ.get(kind.key_variable)
    return f"{kind.key_variable} is set" if has_key else kind.about


def _prices(text: str) -> dict[str, float]:
    try:
        given = [float(each) for each in text.replace(",", " ").replace("$", "").split()]
    except ValueError:
        given = []
    if len(given) != 2 or not all(map(math.isfinite, given)):
        raise ConfigurationError("Prices are two numbers, for input and output, such as 3, 15.")
    return {"input": given[0], "output": given[1]}
