"""Which built-in tools there are, and building the chosen ones."""

from collections.abc import Awaitable, Callable, Iterable

from andy_tools.builtin.services import Resolver, WebSearch
from andy_tools.support.clock import SYSTEM_CLOCK, Clock
from andy_tools.support.text import did_you_mean
from andy_tools.tool import Tool

_FILES = ("read_file", "write_file", "edit_file", "copy_file", "move_file", "delete_file")
_SEARCH = ("list_directory", "glob", "grep", "replace_in_files")
_SHELL = ("run_shell", "task_list", "task_output", "task_stop")
_WEB = ("http_request", "web_fetch", "web_search")
NAMES = (*_FILES, *_SEARCH, *_SHELL, *_WEB, "ask_user", "edit_notebook")


def check_names(names: Iterable[str]) -> list[str]:
    checked = [name.strip().lower() for name in names]
    for name in checked:
        if name not in (*NAMES, "*"):
            raise ValueError(f"{name!r} is not a built-in tool.{did_you_mean(name, NAMES)}")
    return checked


class BuiltinTools:
    """Builds the built-in tools for files, commands and the web, and lists them in `tools`.

    With a container, use the `builtin_tools` setting instead.

    Args:
        names: The tools to build. "*" means all but `edit_notebook`, and includes `web_search`
            only if there is a provider for it.
        web_search: An async function from a query to its results.
        resolver: An async function from a host name to its addresses, in place of DNS.
        clock: The source of time for commands' timeouts.
    """

    def __init__(
        self,
        names: Iterable[str] = ("*",),
        *,
        web_search: WebSearch | None = None,
        resolver: Resolver | None = None,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        chosen = set(check_names(names))
        if "web_search" in chosen and web_search is None:
            raise ValueError("web_search needs a provider: pass AndyContainer(web_search=...).")
        if "*" in chosen:
            chosen |= set(NAMES) - {"edit_notebook"}
        found: list[Tool] = []
        self._end_tasks: Callable[[], Awaitable[None]] | None = None
        if chosen & {*_FILES, "edit_notebook"}:
            from andy_tools.builtin import files, notebook

            found += [*files.TOOLS, notebook.edit_notebook]
        if chosen & set(_SEARCH):
            from andy_tools.builtin import search

            found += search.TOOLS
        if chosen & set(_SHELL):
            from andy_tools.builtin.shell import Shell

            found += (shell := Shell(clock)).tools
            self._end_tasks = shell.aclose
        if chosen & set(_WEB):
            from andy_tools.builtin.web import web_tools

            found += web_tools(resolver, web_search)
        if "ask_user" in chosen:
            from andy_tools.builtin.ask import ask_user

            found.append(ask_user)
        self.tools: list[Tool] = [tool for tool in found if tool.name in chosen]

    async def aclose(self) -> None:
        """End every command that is still running."""
        if self._end_tasks is not None:
            await self._end_tasks()
