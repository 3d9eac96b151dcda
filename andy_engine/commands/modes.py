"""Whether a session delegates, and when its edits ask."""

from andy_engine.commands.services import CommandServices, Table, columns, own_permissions, split
from andy_engine.sessions import Session

_MEANINGS = {
    "agent": {"single": "it works alone", "fan-out": "it can start sub-agents"},
    "edits": {
        "always-ask": "every edit asks; stored rules still apply",
        "accept-edits": "edits inside the folder do not ask",
        "auto": "a reviewer passes routine work inside the folder",
    },
}
_MODES = [f"{axis} {mode}" for axis, modes in _MEANINGS.items() for mode in modes]


def register(table: Table, services: CommandServices) -> None:
    async def modes(session: Session) -> dict[str, tuple[str, str]]:
        """Each axis's mode, and what comes of it."""
        options, own = await session.options(), await own_permissions(session)
        rules = services.settings.permissions.plus(own)
        note = _MEANINGS["edits"][rules.edit_mode]
        if not await services.is_trusted(session):
            note = "but this folder is not trusted, so every edit asks"
        elif "edit_mode" in own.model_fields_set and own.edit_mode != rules.edit_mode:
            note = "which the settings require"
        agent = "fan-out" if options.get("enable_delegation") else "single"
        return {"agent": (agent, _MEANINGS["agent"][agent]), "edits": (rules.edit_mode, note)}

    @table.add("mode", _MODES, usage="[agent MODE|edits MODE]")
    async def mode(session: Session, argument: str) -> str:
        """Show or set delegation (agent) and when edits ask (edits)."""
        before = await modes(session)
        if not argument:
            ways = (f"/mode {axis} {'|'.join(known)}" for axis, known in _MEANINGS.items())
            shown = columns((axis, *state) for axis, state in before.items())
            return f"{shown}\n\nSet with {' or '.join(ways)}."
        axis, value = split(argument.lower())
        axis, value = (axis, value) if value else ("agent", axis)
        if value == "plan":
            raise ValueError("There is no plan mode. Ask for the planner agent: /agents planner.")
        if value not in _MEANINGS.get(axis, ()):
            raise ValueError(f"Use one of: {'; '.join(_MODES)}.")
        given = await own_permissions(session)
        # A mode that the settings override is still the session's choice, so it can be undone.
        is_overridden = "edit_mode" in given.model_fields_set and given.edit_mode != value
        if before[axis][0] == value and not (axis == "edits" and is_overridden):
            return f"The {axis} mode is already {value}."
        if axis == "agent":
            await session.configure(enable_delegation=value == "fan-out")
        else:
            await session.configure(permissions=given.model_copy(update={"edit_mode": value}))
        return columns([(axis, *(await modes(session))[axis])])
