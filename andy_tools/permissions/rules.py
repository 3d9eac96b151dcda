"""What the host allows."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict

from andy_tools.support.frozen import frozen
from andy_tools.support.given import Given, default

MAX_RULE_CHARS = 2000
_RULE = re.compile(r"\s*([A-Za-z0-9_*?-]+)\s*(?:\((.*\S.*)\))?\s*", re.DOTALL)
# An MCP tool's true name may hold dots, slashes or spaces. "run_shell git status" is a slip.
_TRUE_NAME = re.compile(r"(?!\w+_\w+[ :])(?=.*_)(\w[\w .:/@*?-]*)()")


@frozen
class Rule:
    text: str
    tool: str
    subject: str | None

    def names(self, *tools: str) -> bool:
        return any(fnmatchcase(tool.lower(), self.tool) for tool in tools)


@lru_cache(maxsize=4096)
def parse_rule(text: str) -> Rule:
    if len(text) > MAX_RULE_CHARS:
        raise ValueError(f"the rule {text[:40]!r}... is over {MAX_RULE_CHARS:,} characters")
    found = _RULE.fullmatch(text) or _TRUE_NAME.fullmatch(text.strip())
    if found is None or "\0" in text:
        raise ValueError(
            f"{text[:80]!r} is not a rule such as 'edit_file' or 'run_shell(git status *)'"
        )
    return Rule(text, found[1].lower(), (found[2] or "").strip() or None)


def _checked(rules: Sequence[str]) -> Sequence[str]:
    for rule in map(parse_rule, rules):
        if rule.tool != "run_shell" and re.search(r"\{[^{}]*,[^{}]*\}", rule.subject or ""):
            raise ValueError(f"{rule.text[:80]!r} is not a rule: write one for each alternative")
    return tuple(rules)


def _choice(value: object) -> object:
    return value.strip().lower().replace("_", "-") if isinstance(value, str) else value


Rules = Annotated[Sequence[str], AfterValidator(_checked)]
EditMode = Annotated[Literal["always-ask", "accept-edits", "auto"], BeforeValidator(_choice)]


class Permissions(BaseModel):
    """Says which tool calls may run, which need a person's approval, and which are refused.

    A rule is a pattern for a tool's name, with an optional path, command or URL in brackets.
    Deny beats ask, and ask beats allow.

        Permissions(allow=["run_shell(git status *)"], deny=["read_file(secrets/**)"])
    """

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    allow: Rules = ()
    ask: Rules = ()
    deny: Rules = ()
    allowed_paths: Given[Sequence[Path], Sequence[str | Path]] = default(())
    """Folders that count as inside the boundary, besides the working directory."""
    processes: bool = True
    """False refuses `run_shell`."""
    network: bool = True
    """False refuses the tools that use the network, such as the web tools and `http_tool`."""
    private_hosts: Sequence[str] = ()
    """Names, addresses or networks that the web tools may reach although they are not public."""
    trusted: bool = False
    """Trust the working directory without asking anyone."""
    edit_mode: EditMode = "accept-edits"
    """Who approves edits in a trusted folder: nobody, a person, or (`auto`) a reviewer model."""
    sandbox: bool = False
    """On Linux, confine `run_shell`: no network, and writes only inside the boundary."""

    def plus(self, other: "Permissions | None") -> "Permissions":
        """Return these permissions with an agent's or a run's added.

        `other` can allow more. It cannot lift a denial, an ask, a switch or the sandbox.
        """
        if other is None:
            return self
        lists = ("allow", "ask", "deny", "allowed_paths", "private_hosts")
        chosen = other.model_fields_set & {"trusted", "edit_mode"}
        if self.edit_mode == "always-ask" or other.edit_mode == "accept-edits":
            chosen -= {"edit_mode"}
        return self.model_copy(
            update={
                **{name: (*getattr(self, name), *getattr(other, name)) for name in lists},
                **{name: getattr(other, name) for name in chosen},
                "processes": self.processes and other.processes,
                "network": self.network and other.network,
                "sandbox": self.sandbox or other.sandbox,
            }
        )


def restrictions_of(permissions: Permissions) -> Permissions:
    """The same, less everything that allows."""
    kept = {"ask", "deny", "processes", "network", "sandbox"}
    kept |= {"edit_mode"} if permissions.edit_mode == "always-ask" else set()
    return Permissions(**{name: getattr(permissions, name) for name in kept})
