"""How hard a session's model thinks."""

from collections.abc import Sequence
from typing import cast

from andy_engine.commands.services import CommandServices, Table, columns
from andy_engine.llm.catalogue import THINKING_LEVELS, Level
from andy_engine.llm.endpoint import Endpoint
from andy_engine.sessions import Session
from andy_engine.sessions.session import core_of
from andy_engine.stores.errors import SessionBusyError

_WORTH_CACHING = 10_000


def register(table: Table, services: CommandServices) -> None:
    async def endpoint_of(session: Session) -> Endpoint | None:
        """The session's endpoint. It looks up its model's levels only once it is given one."""
        found = services.pool.endpoints.get(await services.instance(session))
        if found is not None:
            await found.at_level("low").load_facts()
        return found

    async def choices(session: Session) -> Sequence[str]:
        endpoint = await endpoint_of(session)
        return [*(endpoint.listing.thinking_levels if endpoint else THINKING_LEVELS), "default"]

    @table.add("think", choices, usage="[LEVEL|default]")
    async def think(session: Session, argument: str) -> str:
        """Show or set how hard the model thinks."""
        level, levels, endpoint = (
            argument.lower(),
            await choices(session),
            await endpoint_of(session),
        )
        before = (await session.options()).get("thinking") or "default"
        if endpoint and len(levels) == 1 and level != "default":
            raise ValueError(f"{endpoint.model} does not think, so it has no levels.")
        if not level:
            current = _level_in_effect(endpoint, before)
            return columns((each, "in use" * (each == current)) for each in levels)
        if level not in ("default", *THINKING_LEVELS):
            raise ValueError(f"The levels are {', '.join(levels[:-1])} and default.")
        lines = [_thinking(endpoint, level)]
        if level != before:
            if await _loses_cache(session, endpoint):
                lines.append("The next request rebuilds the prompt cache.")
            if not await _set_thinking(session, None if level == "default" else cast(Level, level)):
                lines.append("It applies from your next message.")
        return "\n".join(lines)


def _level_in_effect(endpoint: Endpoint | None, level: str) -> str:
    if endpoint is None or level == "default":
        return level
    return endpoint.at_level(level).thinking_level or "default"


def _thinking(endpoint: Endpoint | None, level: str) -> str:
    if endpoint and level == "default" and endpoint.thinking:
        return f"Thinking: default, which the settings make {endpoint.thinking}."
    if endpoint and (nearest := _level_in_effect(endpoint, level)) != level:
        return f"Thinking: {nearest}, the nearest level that {endpoint.model} has."
    return f"Thinking: {level}."


async def _loses_cache(session: Session, endpoint: Endpoint | None) -> bool:
    is_cached = (await session.options()).get("enable_prompt_caching", True)
    if not (is_cached and endpoint and "claude" in endpoint.model.lower()):
        return False
    return (await session.context_size())[0] > _WORTH_CACHING


async def _set_thinking(session: Session, level: Level | None) -> bool:
    """False if it has to wait: a vendor may refuse a change in the middle of a tool loop."""
    try:
        await session.configure(thinking=level)
    except SessionBusyError:
        if (core := core_of(session)).work is None:  # another process has the run
            raise
        core.loaded.configure_later({"thinking": level})
        return False
    return True
