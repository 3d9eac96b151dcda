"""What counts as a secret, and how little of one is shown."""

import re

from andy_engine.cli.configuration.files import ConfigurationError

_DOT = "•"
_SHORTEST_WITH_HINT = 12
_SHORTEST_UNNAMED = 8
_REFERENCE = re.compile(r"\$\{[^${}]+\}")
_NAME = r"key|token|secret|passw|credential|auth|signature"
_VALUE = r"(?![$-])[^\s&'\"]+"
_IN_A_LINE = re.compile(
    rf"(?:(?:{_NAME})[\w-]*=|--[\w-]*(?:{_NAME})[\w-]* |(?:bearer|basic|key:) )'?({_VALUE})"
    r"|://[^/\s:@]*:(?!\$)([^/\s@]+)@"
    rf"|\b(sk-{_VALUE})",
    re.IGNORECASE,
)


def hint(secret: str) -> str:
    """Four characters would be too much of a short one."""
    if _REFERENCE.fullmatch(secret.removeprefix("Bearer ")) and ":-" not in secret:
        return secret
    return f"set · …{secret[-4:]}" if len(secret) >= _SHORTEST_WITH_HINT else "set"


def may_be_secret(name: str, value: str) -> bool:
    """Whether a header or a variable may hold one. `DEBUG=1` and `Bearer ${TOKEN}` do not."""
    written = _REFERENCE.sub(lambda found: found[0][:-1].partition(":-")[2], value)
    written = written.removeprefix("Bearer").strip()
    is_named = re.search(_NAME, name, re.IGNORECASE)
    return len(written) >= (1 if is_named else _SHORTEST_UNNAMED)


def secrets_in(line: str) -> set[str]:
    """The secrets in a command line or an address."""
    return {found[found.lastindex or 0] for found in _IN_A_LINE.finditer(line)}


class MaskedLine:
    """A command line or an address, which can be edited around its secrets."""

    def __init__(self, line: str) -> None:
        self._secrets: dict[str, str] = {}
        self.shown = _IN_A_LINE.sub(self._mask, line)

    def restored(self, edited: str) -> str:
        for mask in sorted(self._secrets, key=lambda mask: -mask.count(_DOT)):
            edited = edited.replace(mask, self._secrets[mask])
        if _DOT in edited and self._secrets:
            raise ConfigurationError("Part of a hidden value was changed. Type it again, whole.")
        return edited

    def _mask(self, found: re.Match[str]) -> str:
        secret = found[group := found.lastindex or 0]
        end = secret[-4:] * (len(secret) >= _SHORTEST_WITH_HINT)
        self._secrets[mask := _DOT * (4 + len(self._secrets)) + end] = secret
        return found.string[found.start() : found.start(group)] + mask + "@" * (group == 2)
