"""Another agent's request for permission, judged like the built-in tool that does the same."""

import shlex
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from andy_engine.runtime.run import Run
from andy_tools.access import Access, AccessKind
from andy_tools.context import ToolContext
from andy_tools.executor import permissions_of
from andy_tools.registry import Toolbox
from andy_tools.tool import Tool

_TWINS: dict[str, tuple[str, AccessKind, tuple[str, ...]]] = {
    "read": ("read_file", "read", ("path", "file_path")),
    "edit": ("write_file", "write", ("path", "file_path")),
    "delete": ("delete_file", "delete", ("path", "file_path")),
    "move": ("move_file", "write", ("path", "source", "destination")),
    "search": ("read_file", "read", ("path",)),
    "execute": ("run_shell", "shell", ("command",)),
    "fetch": ("web_fetch", "network", ("url",)),
}


async def is_permitted(run: Run, agent: str, call: Mapping[str, Any]) -> bool:
    """`call` is all that the agent has said of it. If that is too little, the user is asked."""
    kind = call.get("kind") or "other"
    twin, access, keys = _TWINS.get(kind, (f"{agent}_{kind}", "write", ()))
    given = call["raw_input"] if isinstance(call.get("raw_input"), dict) else {}
    subjects = [given[key] for key in keys if isinstance(given.get(key), str)]
    if kind == "execute":
        subjects = _commands(given)
    if "path" in keys:
        places = [*(call.get("locations") or ()), *(call.get("content") or ())]
        subjects += [place["path"] for place in places if "path" in place]

    rules = permissions_of(run.setup.options["executor"]).plus(run.scope.permissions)
    is_withheld = twin in run.toolbox.withheld or (run.setup.only_reads and twin != "read_file")
    is_switched_off = kind == "execute" and (
        rules.sandbox or not rules.processes
    )  # we cannot confine it
    if is_withheld or is_switched_off:
        return False

    arguments = {
        "title": call.get("title"),
        **dict(zip(keys, subjects[:1], strict=False)),
        "input": given,
    }
    make = partial(Tool, _nothing, parameters={}, _uses_network=kind == "fetch")
    checks = []
    if subjects:
        checks.append(make(name=twin, _accesses=lambda _: [Access(access, s) for s in subjects]))
    if not subjects or kind == "search":  # a search reads more than it names
        checks.append(make(name=(own := f"{agent}_{kind}"[:64]), _true_name=own, _plain_name=twin))
    for tool in checks:
        # It waits on a live process, so a session cannot pause for it.
        scope = replace(run.scope, toolbox=Toolbox([tool]), after=(), prompt=None)
        result = await run.setup.options["executor"].execute(
            tool.name, arguments, run.tool_context(ToolContext), scope=scope
        )
        if result.is_error:
            return False
    return True


async def _nothing(**_: Any) -> None:
    pass


def _commands(given: Mapping[str, Any]) -> list[str]:
    """The command, if there is one, as it would be typed in the working directory."""
    command = given.get("command")
    command = shlex.join(map(str, command)) if isinstance(command, list) else command
    if not isinstance(command, str):
        return []
    folder = given.get("cwd") or given.get("workdir")
    return [f"cd {shlex.quote(str(folder))} && {command}" if folder else command]
