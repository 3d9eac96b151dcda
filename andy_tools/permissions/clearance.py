"""A built-in call's standing: what is in its way, and afterwards what it may touch."""

from collections.abc import Sequence
from pathlib import Path

from yarl import URL

from andy_tools.access import Access
from andy_tools.permissions.policy import Policy
from andy_tools.permissions.rulings import Ruling
from andy_tools.results import ToolError


class Clearance:
    """Tools ask again for each path and URL as they reach it, since links and redirects vary."""

    def __init__(self, policy: Policy, accesses: Sequence[Access]) -> None:
        self.policy = policy
        self.rulings: list[Ruling] = []
        """A tool gets its clearance only if a person approved all of these."""
        self._approved_trees: list[tuple[str, Path, str]] = []
        self._approved_origins: set[tuple[URL, str]] = set()
        for access in accesses:
            if access.kind == "shell":
                from andy_tools.permissions.shell_policy import judge_command

                self.rulings += judge_command(policy, access.subject)
            elif ruling := self._judge(access):
                self.rulings.append(ruling)
                self._note_approval(access, ruling)

    def path(self, access: Access) -> Path:
        """The real path to act on."""
        real = access.resolve(self.policy.folder)
        if not self.allows(access) or access.resolve(self.policy.folder) != real:
            raise ToolError(f"{access.subject} now leads somewhere that is not permitted.")
        return real

    def allows(self, access: Access) -> bool:
        if (ruling := self._judge(access)) is None or ruling.verdict == "deny":
            return ruling is None
        if access.kind == "network":
            return (URL(access.subject).origin(), ruling.cause) in self._approved_origins
        real = access.resolve(self.policy.folder)
        return any(
            (kind, cause) == (access.kind, ruling.cause) and real.is_relative_to(root)
            for kind, root, cause in self._approved_trees
        )

    def _judge(self, access: Access) -> Ruling | None:
        return (
            self.policy.url(access.subject)
            if access.kind == "network"
            else self.policy.path(access)
        )

    def _note_approval(self, access: Access, ruling: Ruling) -> None:
        if ruling.verdict == "deny":
            return
        if access.kind != "network":
            self._approved_trees.append(
                (access.kind, access.resolve(self.policy.folder), ruling.cause)
            )
        elif (url := URL(access.subject)).host:
            self._approved_origins.add((url.origin(), ruling.cause))
