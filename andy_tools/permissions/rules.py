"""What the host allows."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from pydantic import BaseModel, ConfigDict, field_validator

from andy_tools.calls import Invocation

_NAME_PATTERN = re.compile(r"[A-Za-z0-9_*?-]+")


class Permissions(BaseModel):
    """Tool names or patterns such as `orders_*`. Deny beats ask, and ask beats allow."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    allow: Sequence[str] = ()
    ask: Sequence[str] = ()
    deny: Sequence[str] = ()

    @field_validator("allow", "ask", "deny")
    @classmethod
    def _check_rules(cls, rules: Sequence[str]) -> Sequence[str]:
        for rule in rules:
            if not _NAME_PATTERN.fullmatch(rule):
                raise ValueError(f"{rule!r} is not a tool name or a pattern such as 'orders_*'")
        return tuple(rules)


def refusal(permissions: Permissions, call: Invocation) -> str | None:
    """Why the call may not run, or None if it may."""
    name = call.tool.name
    if _matches(name, permissions.deny):
        return "a permission rule denies it."
    if call.tool.needs_approval or _matches(name, permissions.ask):
        return "it needs a person's approval, and there is nobody to ask."
    if call.tool.effect == "destructive" and not _matches(name, permissions.allow):
        return f"it is destructive. The host can allow it with Permissions(allow=[{name!r}])."
    return None


def _matches(name: str, rules: Sequence[str]) -> bool:
    return bool(rules) and any(fnmatchcase(name.lower(), rule.lower()) for rule in rules)
