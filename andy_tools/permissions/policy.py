"""Judging a call's paths and URLs against the rules, the boundary and the folder's trust."""

import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from yarl import URL

from andy_tools.access import Access
from andy_tools.permissions import subjects
from andy_tools.permissions.grants import Grants
from andy_tools.permissions.rules import Permissions, Rule, parse_rule
from andy_tools.permissions.rulings import Ruling
from andy_tools.support.text import one_line

Verdict = Literal["ask", "deny"]
_VERDICTS: tuple[Verdict, ...] = ("deny", "ask")
_EDITORS = ("edit_file", "edit_notebook", "replace_in_files")
_WEB_TOOLS = ("http_request", "web_fetch")
# What is written under these names runs later, without anyone running it by name.
RUNS_LATER = frozenset(
    """.andy .bash_profile .bashrc .claude .devcontainer .env .envrc .git .gitconfig .github
    .gitlab-ci.yml .husky .idea .mcp.json .pre-commit-config.yaml .profile .ssh .venv .vscode
    .zshrc andy.toml mcp.json""".split()  # noqa: SIM905
)


class Policy:
    """The rules as they apply to one call of one tool."""

    def __init__(
        self,
        tool: str,
        permissions: Permissions,
        folder: Path,
        grants: Grants,
        own_data: Path | None,
    ) -> None:
        self.tool = tool
        self.permissions = permissions
        self.folder = folder
        self.roots = [
            folder,
            *((folder / p.expanduser()).resolve() for p in permissions.allowed_paths),
        ]
        self.is_trusted = (permissions.trusted or grants.trusted) and folder != folder.parent
        self.allow = [parse_rule(text) for text in (*permissions.allow, *grants.allow)]
        self.is_allowed_by_name = any(
            rule.subject is None and rule.names(tool) for rule in self.allow
        )
        self._own_data = own_data
        self._program_folders = {Path(os.path.realpath(folder / p)) for p in os.get_exec_path()}

    def allowing(self, *tools: str) -> list[str]:
        """The subjects of the allow rules for any of `tools`."""
        return [rule.subject for rule in self.allow if rule.subject and rule.names(*tools)]

    def restricting(self, *tools: str) -> Iterator[tuple[Verdict, Rule, str]]:
        """The deny and then the ask rules for any of `tools`, with their subjects."""
        for verdict in _VERDICTS:
            for rule in map(parse_rule, getattr(self.permissions, verdict)):
                if rule.subject and rule.names(*tools):
                    yield verdict, rule, rule.subject

    def path(self, access: Access, *, by_shell: bool = False) -> Ruling | None:
        shown = f"{access.kind} {one_line(access.subject, 200)}"
        try:
            real = access.resolve(self.folder)
        except (ValueError, OSError) as error:
            return Ruling("deny", shown, f"the path is not valid ({error})")
        spellings = [real, Path(os.path.normpath(self.folder / access.subject))]
        # A rule on the plain reader or writer reaches every tool that does the same.
        own = () if by_shell else (self.tool,)
        writers = () if access.kind == "read" else ("write_file", "edit_file")
        removers = () if access.follows_link else ("delete_file",)
        for verdict, rule, subject in self.restricting(*own, "read_file", *writers, *removers):
            if subjects.restricts_path(subject, spellings, self.folder):
                return Ruling(verdict, shown, f"the rule {rule.text} covers it")
        # With no subject, such a rule covers every path, but only for what that tool does.
        for verdict in _VERDICTS if not by_shell else ():
            for rule in map(parse_rule, getattr(self.permissions, verdict)):
                if rule.subject is None and rule.tool in self._kin(access):
                    return Ruling(verdict, shown, f"the rule {rule.text} covers it")
        guard = None if access.kind == "read" else self._guard(spellings)
        for subject in self.allowing(*own, *self._kin(access)):
            if (
                subjects.allows_path(subject, real, self.folder)
                and (guard or "") in subject.lower()
            ):
                return None
        inside = real.is_relative_to(self.folder)
        place = glob.escape(f"./{real.relative_to(self.folder)}" if inside else str(real))
        exact = f"{self._kin(access)[0] if by_shell else self.tool}({place})"
        if not any(map(real.is_relative_to, self.roots)):
            return Ruling(
                "ask", shown, "it is outside the working directory", exact, not (by_shell or guard)
            )
        if guard:
            return Ruling("ask", shown, f"what is written to {guard} can run later", exact)
        accepts_edits = self.is_trusted and self.permissions.edit_mode == "accept-edits" and inside
        is_silent = self.is_allowed_by_name or (access.kind == "write" and accepts_edits)
        if access.kind == "read" or (is_silent and not by_shell):
            return None
        is_tree = real.is_dir()
        is_confined = self.is_trusted and inside and not (is_tree and access.kind == "delete")
        return Ruling(
            "ask", shown, "no rule allows it", exact, not (by_shell or is_tree), is_confined
        )

    def url(self, text: str) -> Ruling | None:
        shown = f"reach {one_line(text, 200)}"
        if not self.permissions.network:
            return Ruling("deny", shown, "the network is switched off")
        if self.tool not in _WEB_TOOLS:  # the host's own service chooses the address
            return (
                None
                if self.is_allowed_by_name
                else Ruling("ask", shown, "no rule allows it", self.tool, True)
            )
        try:
            url = URL(text)
            if url.scheme not in ("http", "https") or not url.host:
                raise ValueError
        except ValueError:
            return Ruling("deny", shown, "it is not an http or https URL")
        for verdict, rule, subject in self.restricting(*_WEB_TOOLS):
            if subjects.restricts_url(subject, url):
                return Ruling(verdict, shown, f"the rule {rule.text} covers it")
        if self.is_allowed_by_name or any(
            subjects.covers_url(s, url) for s in self.allowing(self.tool)
        ):
            return None
        exact = f"{self.tool}({url.scheme}://{url.host_subcomponent}:{url.port})"
        return Ruling("ask", shown, "no rule allows it", exact, not set("*?") & set(url.host))

    def _kin(self, access: Access) -> Sequence[str]:
        """The plain tools whose allow rules also cover this access."""
        if access.kind == "write":
            return ("write_file", "edit_file") if self.tool in _EDITORS else ("write_file",)
        return ("read_file",) if access.kind == "read" else ("delete_file",)

    def _guard(self, spellings: Sequence[Path]) -> str | None:
        """The name that makes this a path whose content runs later, if there is one."""
        for path in spellings:
            inner = path.relative_to(self.folder) if path.is_relative_to(self.folder) else path
            if name := next((p for p in map(str.lower, inner.parts) if p in RUNS_LATER), None):
                return name
            if path.parent in self._program_folders:
                return path.parent.name.lower()
            if self._own_data is not None and path.is_relative_to(self._own_data):
                return self._own_data.name.lower()
        return None
