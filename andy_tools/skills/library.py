"""The skills that there are, and the one tool that loads them."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Annotated

from pydantic import Field

from andy_tools.context import ToolContext
from andy_tools.registry import ToolRegistry
from andy_tools.results import ToolError, ToolResult
from andy_tools.skills.arguments import Arguments
from andy_tools.skills.reading import read_skill
from andy_tools.skills.skill import Skill
from andy_tools.support.logs import log
from andy_tools.support.text import did_you_mean, one_line
from andy_tools.support.text_files import file_named
from andy_tools.tool import Tool

TOOL_NAME = "skill"
MAX_SKILLS = 500
_MAX_DEPTH = 3
_MAX_FOLDERS = 5000
_CATALOGUE_CHARS = 20_000
_PAGE_CHARS = 15_000


class Skills:
    """Finds the skills in some folders and offers them to the model. Iterate over it for them.

    Args:
        folders: Where to look for SKILL.md files. Of two skills with one name, the one in the
            earlier folder wins.
        registry: It holds the `skill` tool for as long as there is a skill for the model.
    """

    def __init__(
        self, folders: Iterable[str | PathLike[str]], registry: ToolRegistry | None = None
    ) -> None:
        self._folders = [Path(folder).expanduser().absolute() for folder in folders]
        self._registry = registry
        self._local: list[Skill] = []
        self._unread: list[str] = []
        self._published: dict[str, Sequence[Skill]] = {}
        self._by_name: dict[str, Skill] = {}
        self._tools: list[Tool] = []
        self.skipped: tuple[str, ...] = ()
        """A line for each file or published skill that is not in use, with the reason."""
        self.refresh()

    def __iter__(self) -> Iterator[Skill]:
        return iter(self._by_name.values())

    def refresh(self) -> None:
        """Look through the folders again. A known skill's text is always read afresh."""
        self._local, self._unread = [], []
        files = (file for folder in self._folders for file in _find(folder, self._unread))
        for file in {file.resolve(): file for file in files}.values():
            try:
                self._local.append(read_skill(file))
            except ValueError as problem:
                self._unread.append(str(problem))
        self._merge()

    async def read(self, name: str) -> str:
        """Return a skill's instructions, even if it is kept from the model.

        Raises LookupError if there is no such skill.
        """
        if (skill := self._by_name.get(name.lower())) is None:
            raise LookupError(f"There is no skill {name!r}.{did_you_mean(name, self._by_name)}")
        return (await skill._read(ToolContext(), None)).text

    def _publish(self, server: str, skills: Sequence[Skill]) -> None:
        self._published[server] = skills
        self._merge()

    def _merge(self) -> None:
        by_name, skipped = dict[str, Skill](), [*self._unread]
        published = (skill for _, skills in sorted(self._published.items()) for skill in skills)
        for skill in (*self._local, *published):
            if (nearer := by_name.get(skill.name.lower())) is not None:
                skipped.append(f"{skill.source}: {skill.name} is shadowed by {nearer.source}.")
            elif len(by_name) >= MAX_SKILLS:
                skipped.append(f"{skill.source}: there are already {MAX_SKILLS} skills.")
            else:
                by_name[skill.name.lower()] = skill
        self._by_name = by_name
        if self._registry is not None:
            skipped += self._offer(self._registry)
        for line in set(skipped) - set(self.skipped):
            log(logging.WARNING, "skill_skipped", reason=line)
        self.skipped = tuple(skipped)

    def _offer(self, registry: ToolRegistry) -> list[str]:
        description = describe([skill for skill in self if skill.for_model])
        if description and registry.get(TOOL_NAME) not in (None, *self._tools):
            return [f"No skill is offered, because another tool is called {TOOL_NAME!r}."]
        if description != "".join(tool.description for tool in self._tools):
            old = self._tools
            self._tools = [self._tool(description)] if description else []
            registry.replace(old, self._tools)
        return []

    def _tool(self, description: str) -> Tool:
        tool = Tool(
            self._load, name=TOOL_NAME, description=description, effect="read", timeout=math.inf
        )
        if not any(skill._takes_arguments for skill in self if skill.for_model):
            fields = {k: v for k, v in tool.parameters["properties"].items() if k != "arguments"}
            tool.parameters = {**tool.parameters, "properties": fields}
        return tool

    async def _load(
        self,
        context: ToolContext,
        name: str,
        file: str | None = None,
        offset: Annotated[int, Field(ge=0)] = 0,
        arguments: str = "",
    ) -> ToolResult:
        offered = {key: skill for key, skill in self._by_name.items() if skill.for_model}
        if (skill := offered.get(name.strip().lower())) is None:
            raise ToolError(
                f"There is no skill {one_line(name, 80)!r}.{did_you_mean(name, offered)}"
            )
        result, end = await skill._read(context, file or None), offset + _PAGE_CHARS
        text = result.text
        if not (result.is_error or (file and file.lower() != "skill.md")):
            text = Arguments(text, arguments, skill._names, skill._file).in_prose(text)
        more = f"\n[Cut here. Call again with offset={end}.]" if end < len(text) else ""
        text, kind = text[offset:end] + more, {} if file else {"instructions": True}
        return ToolResult(text, is_error=result.is_error, metadata=kind)


def describe(skills: Sequence[Skill]) -> str:
    """The tool's description. With many skills, each gets less of it."""
    share = max(_CATALOGUE_CHARS // max(len(skills), 1), 60)
    lines = [f"- {s.name}: {one_line(s.description, share)}{_hint(s)}" for s in skills]
    lead = (
        "Load a skill's instructions before a task that it covers, or one of its files by `file`."
    )
    return "\n".join([lead, *lines]) if lines else ""


def _hint(skill: Skill) -> str:
    usage = skill._usage or one_line(" ".join(skill._names), 100) or "text"
    return f" (arguments: {usage})" if skill._takes_arguments else ""


def _find(root: Path, problems: list[str]) -> Iterator[Path]:
    waiting = [(root, 0)] if root.is_dir() else []
    for folder, depth in waiting:
        if (file := file_named(folder, "SKILL.md")) is not None:
            yield file
            if depth:
                continue
        try:
            inside = sorted(path for path in folder.iterdir() if path.name[0] != ".")
        except OSError as error:
            problems.append(f"{folder}: it cannot be read ({error.strerror}).")
            continue
        for path in inside:
            if path.is_dir() and depth < _MAX_DEPTH and len(waiting) < _MAX_FOLDERS:
                waiting.append((path, depth + 1))
            elif path.is_dir():
                problems.append(f"{path}: it is too deep, or there are too many folders.")
            elif file is None and path.name.lower().startswith(("skill.", "skills.")):
                problems.append(f"{path}: it must be a regular file called SKILL.md.")
            elif (
                file is None
                and path.suffix == ".md"
                and not depth
                and path.stem.lower() != "readme"
            ):
                problems.append(f"{path}: move it to {path.stem}/SKILL.md.")
