"""From flags to a container and a session. A folder's own files count only if it is trusted."""

import asyncio
import importlib
import os
import sys
from collections.abc import Mapping
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from typing import Any

import platformdirs
from dependency_injector import containers, providers

from andy_engine import AgentContinuationPolicy, AgentDefinition, AndyContainer, Budget, Settings
from andy_engine.cli import earlier, stand_ins, system_prompt
from andy_engine.cli.choices import COMPLETED, Choices, UsageError
from andy_engine.cli.showing import visible
from andy_engine.sessions import Session
from andy_tools import Permissions, is_trusted, trust

_FOLDER_FILES = ("andy.toml", ".env", "mcp.json", ".mcp.json")
MAY_READ_FILES = (os.environ.get("ANDY_LOCAL_FILES") or "1").lower() in ("true", "1", "yes", "on")
_TURNS_A_WINDOW = 25
_POLICY = AgentContinuationPolicy(max_total_turns=200, max_continuation_windows=200)


class Launch:
    def __init__(self, choices: Choices, folder: Path | None = None) -> None:
        self.choices, self._is_elsewhere = choices, folder is not None
        try:
            self.folder = (folder or Path.cwd()).resolve()
        except OSError:
            raise UsageError("The current folder no longer exists. Change to another.") from None
        chosen = choices.config_dir or os.environ.get("ANDY_CONFIG_DIRECTORY")
        config = Path(chosen or platformdirs.user_config_path("andy"))
        self.config_directory = config.expanduser().absolute()

        # In the environment, so that the Settings in a host's own container obey them too.
        os.environ["ANDY_CONFIG_DIRECTORY"] = str(self.config_directory)
        if choices.config_dir is not None:
            os.environ["ANDY_DATA_DIRECTORY"] = str(self.config_directory)
        self._data = Settings(local_files=False).data_directory
        self.has_model = True

    @property
    def is_trusted(self) -> bool:
        """Read afresh, since an approval can grant it and the session's panel can revoke it."""
        return self.choices.trust or is_trusted(self.folder, self._data)

    @property
    def ignored_files(self) -> list[str]:
        return (
            []
            if self.is_trusted or self.folder == self.config_directory
            else [p.name for p in _files(self.folder, _FOLDER_FILES)]
        )

    def trust(self) -> None:
        trust(self.folder, self._data)

    def warn_of_ignored_files(self) -> None:
        if names := self.ignored_files:
            print(
                f"andy: this folder is not trusted, so {', '.join(names)} had no effect. "
                "Run `andy trust`, or pass --trust.",
                file=sys.stderr,
            )

    def settings(self, *, with_tools: bool = True, with_servers: bool = True) -> Settings:
        """Read afresh from the flags, the environment and the files."""
        self._choose_files()
        with chdir(self.folder):
            settings = Settings(**self._flags)
            changes = _anchored(settings) if self._is_elsewhere else {}
        defaults = self._defaults(with_servers) if with_tools else {}
        changes |= {k: v for k, v in defaults.items() if k not in settings.model_fields_set}
        changes["permissions"] = self._permissions(settings.permissions)
        return settings.model_copy(update=changes)

    def container(self, *, with_tools: bool = True, with_servers: bool = True) -> AndyContainer:
        if self.choices.app is None:
            container = AndyContainer()
            container.settings.override(
                self.settings(with_tools=with_tools, with_servers=with_servers)
            )
        else:
            container = self._hosts_container(self.choices.app)
        settings, is_mock = container.settings(), self.choices.mock
        is_named = settings.model_name or settings.models
        self.has_model = bool(is_mock or is_named or container.llm_provider.overridden)
        if is_mock or not self.has_model:
            container.llm_provider.override(stand_ins.Mock() if is_mock else stand_ins.Absent())
        return container

    def require_model(self) -> None:
        if not self.has_model:
            raise UsageError(stand_ins.NO_MODEL)

    def definition(self, container: AndyContainer) -> str | None:
        """Passing over a host's only definition would drop its hooks."""
        names = list(_definitions(container))
        if self.choices.agent not in (None, *names) or (
            self.choices.agent is None and len(names) > 1
        ):
            raise UsageError(
                f"Pass --agent with one of these definitions: {', '.join(names) or 'none'}."
            )
        return self.choices.agent or next(iter(names), None)

    def options(
        self, container: AndyContainer, stored: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """An earlier session, or a host's definition, keeps whatever the flags do not set."""
        choices, chosen, is_new = self.choices, dict[str, Any](), stored is None
        if stored is None:
            stored = _definitions(container).get(self.definition(container) or "", {})
        uses_defaults = is_new and self.definition(container) is None
        if uses_defaults:
            chosen = {"enable_planning": True, "max_turns": _TURNS_A_WINDOW}
        if uses_defaults and choices.app is None:
            chosen |= {"system_prompt": system_prompt.SHIPPED, "enable_delegation": True}
        if is_new:
            chosen["working_directory"] = container.settings().working_directory or self.folder
        chosen |= _given(max_turns=choices.max_turns)
        if uses_defaults or choices.max_total_turns or choices.max_time is not None:
            total = choices.max_total_turns
            limits = _given(
                max_total_turns=total,
                max_continuation_windows=total,
                max_elapsed_time=choices.max_time,
            )
            chosen["continuation_policy"] = replace(
                stored.get("continuation_policy") or _POLICY, **limits
            )
        if limits := _given(max_total_tokens=choices.max_tokens, max_cost=choices.max_cost):
            old = stored.get("budget") or Budget()
            kept: dict[str, Any] = {
                "max_total_tokens": old.max_total_tokens,
                "max_cost": old.max_cost,
            }
            chosen["budget"] = Budget(**kept | limits)
        if not is_new and (choices.model or choices.mock):
            chosen["model"] = None
        return chosen

    def agent_options(self, container: AndyContainer) -> dict[str, Any]:
        return {
            **_definitions(container).get(self.definition(container) or "", {}),
            **self.options(container),
        }

    async def session(self, container: AndyContainer) -> Session:
        """The one that the flags ask for."""
        sessions, choices = container.sessions(), self.choices
        here = (container.settings().working_directory or self.folder).expanduser().resolve()
        if choices.resume is not None:
            try:
                known = await sessions.find(choices.resume)
            except LookupError as problem:
                raise UsageError(str(problem)) from None
        elif choices.continues:
            if not (used := [s for s in await sessions.list(folder=here) if s.title]):
                raise UsageError("There is no session in this folder to continue.")
            known = used[0]
        else:
            return await self.open(container, None)
        if Path(there := known.folder or here) != here:
            if choices.trust:
                raise UsageError(f"That session works in {there}. To trust it, go there first.")
            print(visible(f"andy: this session works in {there}."), file=sys.stderr)
        return await self.open(container, known.id)

    async def open(self, container: AndyContainer, known: str | None) -> Session:
        sessions = container.sessions()
        if self.choices.app is None and "read_session" not in container.tool_registry():
            for tool in earlier.tools(sessions):
                container.tool_registry().register(tool)
        stored = None if known is None else await (await sessions.get(known)).options()
        options = self.options(container, stored)
        present = {**(stored or {}), **options}
        if self.choices.app is None and system_prompt.is_ours(present.get("system_prompt")):
            if self.choices.is_interactive:
                prompt = await self.system_prompt(Path(present["working_directory"]))
                options |= {"system_prompt": prompt, "enable_background": True}
            elif present.get("enable_background"):  # nothing would be left to wake
                options["enable_background"] = False
        agent = self.definition(container) if known is None else None
        return await sessions.open(known, agent=agent, **options)

    async def system_prompt(self, folder: Path) -> str:
        return await asyncio.to_thread(system_prompt.written, self.config_directory, folder)

    @property
    def _flags(self) -> dict[str, Any]:
        return _given(model=self.choices.model or None, base_url=self.choices.base_url or None)

    @property
    def reads_files(self) -> bool:
        return self.is_trusted and MAY_READ_FILES

    def _choose_files(self) -> None:
        os.environ["ANDY_LOCAL_FILES"] = str(self.reads_files)

    def _hosts_container(self, reference: str) -> AndyContainer:
        self._choose_files()
        settings = (container := _imported(reference)).settings()
        if flags := self._flags:
            settings = Settings(
                **{name: getattr(settings, name) for name in settings.model_fields_set} | flags
            )
        permissions = self._permissions(settings.permissions)
        if flags or permissions != settings.permissions:
            container.settings.override(settings.model_copy(update={"permissions": permissions}))
        return container

    def _defaults(self, with_servers: bool) -> dict[str, Any]:
        folders = dict.fromkeys([self.config_directory, *[self.folder] * self.reads_files])
        servers = [file for folder in folders for file in _files(folder, ("mcp.json", ".mcp.json"))]
        switches = dict.fromkeys(
            ("builtin_tools", "skills", "saved_prompts", "project_instructions"), True
        )
        return {**switches, "mcp_config": servers if with_servers and servers else None}

    def _permissions(self, own: Permissions) -> Permissions:
        choices = self.choices
        try:
            rules = own.plus(
                Permissions(
                    allow=choices.allow, ask=choices.ask, deny=choices.deny, sandbox=choices.sandbox
                )
            )
        except ValueError as error:
            raise UsageError(
                str(error).partition("Value error, ")[2].partition(" [type=")[0]
            ) from None
        changes: dict[str, Any] = {"edit_mode": str(choices.edit_mode)} if choices.edit_mode else {}
        return rules.model_copy(update=changes | ({"trusted": True} if choices.trust else {}))


async def remember_trust(choices: Choices) -> int:
    (setup := Launch(choices)).trust()
    print(f"Trusted {visible(str(setup.folder))}")
    return COMPLETED


def _given(**flags: Any) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


def _anchored(settings: Settings) -> dict[str, Any]:
    """Its paths, made to mean the same once the current folder is another."""

    def anchor(value: Any) -> Any:
        if isinstance(value, list):
            return [anchor(item) for item in value]
        return value.expanduser().absolute() if isinstance(value, Path) else value

    names = settings.model_fields_set & {"mcp_config", "skills", "saved_prompts", "data_directory"}
    plugins = [
        each.model_copy(update={"source": anchor(source)}) if source.is_dir() else each
        for each in settings.plugins
        for source in [Path(each.source)]
    ]
    return {name: anchor(getattr(settings, name)) for name in names} | {
        "plugins": plugins,
        "working_directory": anchor(settings.working_directory or Path()),
    }


def _files(folder: Path, names: tuple[str, ...]) -> list[Path]:
    return sorted(p for p in folder.glob("*") if p.name.lower() in names and p.is_file())


def _imported(reference: str) -> AndyContainer:
    module, colon, name = reference.partition(":")
    if not (module and colon and name):
        raise UsageError("--app takes MODULE:NAME, such as service:container.")
    sys.path.append(str(Path.cwd()))  # last, so that the folder cannot stand in for a library
    try:
        found: Any = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError) as error:
        raise UsageError(f"--app {reference}: {error}") from None
    found = found() if callable(found) else found
    if not isinstance(found, containers.Container) or not isinstance(
        getattr(found, "sessions", None), providers.Provider
    ):
        raise UsageError(
            f"--app {reference} must be an AndyContainer, or a function that returns one."
        )
    container: Any = found
    return container  # type: ignore[no-any-return]


def _definitions(container: AndyContainer) -> dict[str, Mapping[str, Any]]:
    agents = container.agents()
    named = agents if isinstance(agents, Mapping) else {each.name: each for each in agents}
    return {n: a.options if isinstance(a, AgentDefinition) else a for n, a in named.items()}
