"""Approving, loading and unloading plugins."""

import asyncio
import importlib
import shlex
from collections.abc import Mapping
from contextlib import AsyncExitStack
from os import PathLike
from pathlib import Path
from typing import Any

from andy_tools.calls import resolved
from andy_tools.context import ToolContext
from andy_tools.lifecycle import Toolset
from andy_tools.permissions.grants import GrantStore
from andy_tools.plugins import manifest
from andy_tools.plugins.loading import imported, private_copy
from andy_tools.plugins.manifest import Plugin, PluginError
from andy_tools.prompts import PermissionRequest, Prompt
from andy_tools.registry import ToolRegistry, names_in_use
from andy_tools.support.text import did_you_mean, one_line
from andy_tools.tool import Tool


class Plugins:
    """Loads and unloads plugins, whose tools then join or leave a registry.

    A plugin is not sandboxed: once approved, it runs with all the rights of this process.

    Args:
        registry: Where the plugins' tools go.
        prompt: Asked to approve a plugin that is loaded without a `digest`.
        data_directory: Where its "always" answers are stored. The default is the user's.
    """

    def __init__(
        self,
        registry: ToolRegistry,
        *,
        prompt: Prompt | None = None,
        data_directory: Path | None = None,
    ) -> None:
        self._registry = registry
        self._prompt = prompt
        self._grants = GrantStore(data_directory)
        self._loaded: dict[str, tuple[Plugin, AsyncExitStack]] = {}

    @property
    def loaded(self) -> list[Plugin]:
        """The plugins that are loaded now, oldest first."""
        return [plugin for plugin, _ in self._loaded.values()]

    def installed(self) -> list[str]:
        """Return the names of the plugins that installed packages offer. It loads none of them."""
        return manifest.installed()

    def inspect(self, source: str | PathLike[str]) -> Plugin:
        """Describe a plugin without running any of its code. `source` is as for `load`."""
        return manifest.examine(source)[0]

    async def load(
        self,
        source: str | PathLike[str],
        *,
        digest: str | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> Plugin:
        """Approve a plugin, start it and register its tools.

        Args:
            source: An installed plugin's name, or a folder.
            digest: The digest of the content that you have reviewed. Without one, the plugin
                needs a stored approval or a yes from the prompt.
            settings: Passed to the plugin.

        Raises:
            PluginError: It is not approved, a name is in use, or it failed to start.
        """
        plugin, files = await asyncio.to_thread(manifest.examine, source)
        self._check_names(plugin)
        await self._approve(plugin, digest)
        if plugin._origin.runs_in_place and await asyncio.to_thread(self.inspect, source) != plugin:
            raise PluginError(f"The plugin {plugin.name!r} changed while it was being approved.")
        async with AsyncExitStack() as stack:
            try:
                tools = await _open(plugin, files, settings or {}, stack)
            except PluginError:
                raise
            except (Exception, SystemExit) as error:
                cause = one_line(f"{type(error).__name__}: {error}", 300)
                raise PluginError(f"The plugin {plugin.name!r} failed to load: {cause}") from None
            if odd := {tool.name for tool in tools} ^ set(plugin.tools):
                raise PluginError(
                    f"The manifest and code of {plugin.name!r} disagree about {min(odd)!r}."
                )
            self._check_names(plugin)
            self._registry.replace((), tools)
            stack.callback(self._registry.replace, tools, ())
            self._loaded[plugin.name] = plugin, stack.pop_all()
        return plugin

    async def unload(self, name: str) -> None:
        """Remove a plugin's tools, and end its process if it has one.

        Running agents lose the tools at their next request. Raises PluginError if it is not loaded.
        """
        if name not in self._loaded:
            raise PluginError(f"No plugin {name!r} is loaded.{did_you_mean(name, self._loaded)}")
        await self._loaded.pop(name)[1].aclose()

    async def aclose(self) -> None:
        """Unload every plugin, the newest first."""
        async with AsyncExitStack() as stack:
            for name in list(self._loaded):
                stack.push_async_callback(self.unload, name)

    def _check_names(self, plugin: Plugin) -> None:
        if plugin.name in self._loaded:
            raise PluginError(f"A plugin called {plugin.name!r} is loaded. Unload it first.")
        in_use = names_in_use(self._registry)
        if taken := [name for name in plugin.tools if name.lower() in in_use]:
            raise PluginError(
                f"The plugin {plugin.name!r} wants the name {taken[0]!r}, which is in use."
            )

    async def _approve(self, plugin: Plugin, digest: str | None) -> None:
        if digest is not None:
            if digest.strip().lower().removeprefix("sha256:") == plugin.digest.removeprefix(
                "sha256:"
            ):
                return
            raise PluginError(
                f"The plugin {plugin.name!r} is not the one that was approved. "
                f"Review {plugin.folder}; its digest is now {plugin.digest}."
            )
        rule = f"plugin({plugin.digest})"
        if rule in (await asyncio.to_thread(self._grants.load, plugin.folder)).allow:
            return
        if self._prompt is None:
            raise PluginError(
                f"The plugin {plugin.name!r} needs approval. Review {plugin.folder}, "
                f"then pass digest={plugin.digest!r}."
            )
        shown = {"name": plugin.name, "tools": plugin.tools, "digest": plugin.digest}
        code = "its code"
        if plugin._origin.command:
            shown["command"] = line = shlex.join(plugin._origin.command)
            code = f"its command, {one_line(line, 200)},"
        request = PermissionRequest(
            tool="plugin",
            arguments=shown,
            reasons=(f"load {plugin.folder}: {code} runs with all the rights of this process",),
            always_rules=(rule,),
            can_trust=False,
            context=ToolContext(),
        )
        if (answer := await resolved(self._prompt(request))) not in ("once", "always"):
            raise PluginError(f"The plugin {plugin.name!r} was not approved.")
        if answer == "always":
            await asyncio.to_thread(self._grants.add, plugin.folder, allow=[rule])


async def _open(
    plugin: Plugin, files: Mapping[str, bytes], settings: Mapping[str, Any], stack: AsyncExitStack
) -> list[Tool]:
    if not plugin._origin.command:
        offered = await asyncio.to_thread(stack.enter_context, imported(plugin, files))
        return await _tools_of(offered, settings, stack)
    await asyncio.to_thread(importlib.import_module, "andy_tools.plugins.process")  # MCP is slow
    from andy_tools.plugins.process import started

    copy = await asyncio.to_thread(stack.enter_context, private_copy(files))
    return await stack.enter_async_context(started(plugin, copy, settings))


async def _tools_of(offered: Any, settings: Mapping[str, Any], stack: AsyncExitStack) -> list[Tool]:
    """`offered` is tools, a Toolset, or a function of the settings that gives either."""
    if callable(offered) and not isinstance(offered, Tool):
        offered = await resolved(offered(dict(settings)))
    own = ToolRegistry()
    for item in [offered] if isinstance(offered, Tool | Toolset) else offered:
        if isinstance(item, Toolset):
            await stack.enter_async_context(item._registered(own))
        else:
            own.register(item)
    return list(own)
