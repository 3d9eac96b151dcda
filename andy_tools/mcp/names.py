"""Names for a server's tools that every provider accepts."""

import hashlib
import re
from collections.abc import Container, Iterable

from andy_tools.tool import VALID_NAME

_MAX_PREFIX_CHARS = 32
_HASH_CHARS = 8


def prefix_of(server: str) -> str:
    safe = _safe(server)
    safe = safe if re.match(r"[A-Za-z_]", safe) else f"_{safe}"  # Gemini's rule
    is_faithful = server.isascii() and len(safe) <= _MAX_PREFIX_CHARS
    return safe if is_faithful else _hashed(safe, server, _MAX_PREFIX_CHARS)


def rivals_of(server: str, servers: Iterable[str]) -> tuple[str, ...]:
    """The other servers' prefixes that a name of this one could start with, in lower case."""
    own, *others = (f"{prefix_of(name)}_".lower() for name in (server, *servers))
    return tuple(sorted(other for other in others if other != own and other.startswith(own)))


def names_of(
    server: str, tool: str, rivals: tuple[str, ...], taken: Container[str]
) -> tuple[str, str]:
    """The name that models see, and the true one. Neither depends on the server's other tools."""
    prefix = prefix_of(server)
    plain = f"{prefix}_{tool}"
    if plain.lower() in taken or _safe(plain).lower().startswith(rivals):
        # A rule written for another source's tool must not cover this one.
        return _hashed(_safe(f"{prefix}-{tool}"), f"{server}\0{tool}", 64), f"{server}-{tool}"
    alias = plain if VALID_NAME.fullmatch(plain) else _hashed(_safe(plain), f"{server}\0{tool}", 64)
    return alias, f"{server}_{tool}"


def _safe(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def _hashed(safe: str, original: str, limit: int) -> str:
    digest = hashlib.sha256(original.encode(errors="replace")).hexdigest()[:_HASH_CHARS]
    return f"{safe[: limit - _HASH_CHARS - 1]}_{digest}"
