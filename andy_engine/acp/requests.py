"""Another agent's request for permission, judged like the built-in tool that does the same."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from andy_engine.run import Run
from andy_tools.access import Access, AccessKind
from andy_tools.context import ToolContext
from andy_tools.registry import Toolbox
from andy_tools.tool import Tool

_TWINS: dict[str, tuple[str, AccessKind, tuple[str, ...]]] = {
    "read": ("read_file", "read", ("path", "file_path")),
    "edit": ("write_file", "write", ("path", "file_path")),
    "delete": ("delete_file", "delete", ("path", "file_path")),
    "execute": ("run_shell", "shell", ("command",)),
    "fetch": ("web_fetch", "network", ("url",)),
}
_NEAREST = {"move": "write_file", "search": "read_file"}


async def is_permitted(run: Run, agent: str, call: Mapping[str, Any]) -> bool:
    """`call` is all that the agent has said of it. If that is too little, the user is asked."""
    kind = call.get("kind") or "other"
    twin, access, keys = _TWINS.get(kind, (_NEAREST.get(kind, f"{agent}_{kind}"), "write", ()))
    given = call["raw_input"] if isinstance(call.get("raw_input"), dict) else {}
    subjects = [given[key] for key in keys if isinstance(given.get(key), str)]
    if "path" in keys:
        places = [*(call.get("locations") or ()), *(call.get("content") or ())]
        subjects += [place["path"] for place in places if "path" in place]

    rules = run.setup.executor._permissions.plus(run.scope.permissions)
    is_withheld = twin in run.toolbox.withheld or (
        run.setup.equipment.only_reads and twin != "read_file"
    )
    is_switched_off = kind == "execute" and (
        rules.sandbox or not rules.processes
    )  # we cannot confine it
    if is_withheld or is_switched_off:
        return False

    async def permit(**_: Any) -> None:
        pass

    options: dict[str, Any] = {
        "name": twin,
        "_accesses": lambda _: [Access(access, s) for s in subjects],
    }
    if not subjects:
        options = {"name": (own := f"{agent}_{kind}"[:64]), "_true_name": own, "_plain_name": twin}
    tool = Tool(permit, parameters={}, _uses_network=kind == "fetch", **options)
    arguments = {
        "title": call.get("title"),
        **dict(zip(keys, subjects[:1], strict=False)),
        "input": given,
    }
    # It waits on a live process, so a session cannot pause for it.
    scope = replace(run.scope, toolbox=Toolbox([tool]), after=(), prompt=None)
    return not (
        await run.setup.executor.execute(tool.name, arguments, context_in(run), scope=scope)
    ).is_error


def context_in(run: Run) -> ToolContext:
    return ToolContext(
        run_id=run.id,
        working_directory=run.setup.working_directory,
        identity=run.info.identity,
        values=run.info.values,
    )
