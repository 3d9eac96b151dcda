"""Which model a session uses, and how it may work."""

from typing import get_args
from urllib.parse import urlsplit

from andy_engine.commands.services import CommandServices, Table, columns, split
from andy_engine.llm.catalogue import THINKING_LEVELS, Level
from andy_engine.llm.config import instance_key
from andy_engine.llm.endpoint import Endpoint
from andy_engine.sessions import Session
from andy_tools.permissions.grants import is_trusted
from andy_tools.permissions.rules import Permissions

_NONE = "No model is set. Set ANDY_MODEL, or add `model` or `models` to andy.toml."
_EDIT_MODES = ("always-ask", "accept-edits", "auto")
_AGENT_MODES = ("single", "fan-out")
_MODES = [*(f"agent {m}" for m in _AGENT_MODES), *(f"edits {m}" for m in _EDIT_MODES)]


def register(table: Table, services: CommandServices) -> None:
    endpoints = services.pool.endpoints

    async def in_use(session: Session) -> str:
        return instance_key((await session.options()).get("model") or services.pool.default or "")

    @table.add("model", list(endpoints), usage="[NAME]")
    async def model(session: Session, name: str) -> str:
        """List the models, or switch to one and keep the conversation."""
        if not name:
            current = await in_use(session)
            rows = (
                (key, e.model, _window(e), "in use" * (key == current))
                for key, e in endpoints.items()
            )
            return columns(rows, _NONE)
        key = instance_key(name)
        fitting = (
            [key] if key in endpoints else [other for other in endpoints if other.startswith(key)]
        )
        if len(fitting) > 1:
            raise ValueError(f"{name!r} could be {' or '.join(fitting)}.")
        await session.configure(model=(chosen := fitting[0] if fitting else name))
        return f"The session now uses {chosen}."

    @table.add("providers", is_shared=True)
    async def providers(_: Session, __: str) -> str:
        """Show where each model is reached, and whether it has a key."""
        return columns(((key, e.provider, *_address(e)) for key, e in endpoints.items()), _NONE)

    @table.add("think", [*THINKING_LEVELS, "default"], usage="[LEVEL|default]")
    async def think(session: Session, level: str) -> str:
        """Show or set how hard the model thinks."""
        if level.lower() not in ("", "default", *THINKING_LEVELS):
            raise ValueError(f"The levels are {', '.join(THINKING_LEVELS)} and default.")
        if level:
            chosen = next((each for each in get_args(Level) if each == level.lower()), None)
            await session.configure(thinking=chosen)
        own = getattr(endpoints.get(await in_use(session)), "thinking", None)
        return f"Thinking: {(await session.options()).get('thinking') or own or 'default'}."

    @table.add("mode", _MODES, usage="[agent MODE|edits MODE]")
    async def mode(session: Session, argument: str) -> str:
        """Show or set delegation (agent) and when edits ask (edits)."""
        axis, value = split(argument.lower())
        if (value or axis) in _AGENT_MODES and axis != "edits":
            await session.configure(enable_delegation=(value or axis) == "fan-out")
        elif axis == "edits" and value in _EDIT_MODES:
            given = _permissions((await session.options()).get("permissions"))
            await session.configure(permissions=given.model_copy(update={"edit_mode": value}))
        elif argument:
            raise ValueError(f"Use one of: {'; '.join(_MODES)}.")
        options = await session.options()
        own = _permissions(options.get("permissions"))
        rules = services.settings.permissions.plus(own)
        note = ""
        if not (
            rules.trusted
            or is_trusted(await services.folder(session), services.settings.data_directory)
        ):
            note = "but this folder is not trusted, so every edit asks"
        elif "edit_mode" in own.model_fields_set and own.edit_mode != rules.edit_mode:
            note = "which the settings require"
        agent_mode = _AGENT_MODES[bool(options.get("enable_delegation"))]
        return columns([("agent", agent_mode, ""), ("edits", rules.edit_mode, note)])


def _permissions(given: object) -> Permissions:
    return Permissions.model_validate(given or {})


def _window(endpoint: Endpoint) -> str:
    return f"{window:,} tokens" if (window := endpoint.profile.context_window) else ""


def _address(endpoint: Endpoint) -> tuple[str, str]:
    url = endpoint.url or ""
    return urlsplit(url).netloc, "key set" if endpoint.key_for(url) else "no key"
