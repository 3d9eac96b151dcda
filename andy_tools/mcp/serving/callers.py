"""Who is calling: the host's own answer, or a verified JWT."""

import asyncio
import re
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import field
from fnmatch import fnmatchcase
from typing import Any

import jwt
from starlette.requests import Request

from andy_tools.calls import MaybeAwaitable
from andy_tools.support.frozen import frozen

_PUBLIC_KEY_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "ES256", "ES384", "EdDSA")
_CLOCK_SKEW_SECONDS = 5


@frozen
class Caller:
    """Who is calling an `McpServer`. A tool finds it in `context.values["caller"]`."""

    id: str
    scopes: Set[str] = frozenset()
    claims: Mapping[str, Any] = field(default_factory=dict)
    """The claims of the caller's token, or whatever your `authenticate` put here."""


Authenticate = Callable[[Request], MaybeAwaitable[Caller | None]]


class JwtAuth:
    """Authenticates the callers of an `McpServer` by the JWTs of your authorization server.

    Args:
        issuer: The issuer that a token must name.
        resource: This server's public URL.
        jwks_url: Where the issuer publishes its keys. Give this or `key`.
        key: The key that verifies tokens.
        audience: The audience that a token must name. The default is `resource`.
        algorithms: The signatures that are accepted. By default all are public-key ones.
        scopes: The scopes that a caller needs, by pattern of tool names. Every request needs
            those under "*".
    """

    def __init__(
        self,
        *,
        issuer: str,
        resource: str,
        jwks_url: str | None = None,
        key: str | bytes | None = None,
        audience: str | None = None,
        algorithms: Sequence[str] = _PUBLIC_KEY_ALGORITHMS,
        scopes: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        if (jwks_url is None) == (key is None):
            raise ValueError("JwtAuth needs either jwks_url or key.")
        self.issuer, self.resource = issuer, resource
        self._audience = [audience] if audience else [resource.rstrip("/") + e for e in ("", "/")]
        self._keys = jwks_url and jwt.PyJWKClient(jwks_url, timeout=10)
        self._key = key
        self._algorithms = list(algorithms)
        self._scopes = {
            p: s.split() if isinstance(s, str) else s for p, s in (scopes or {}).items()
        }
        if not all(re.fullmatch(r"[!#-\[\]-~]+", word) for word in [resource, *scopes_of(self)]):
            raise ValueError("A scope or resource cannot hold spaces, quotes or backslashes.")

    async def __call__(self, request: Request) -> Caller | None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            return None
        try:
            claims = await asyncio.to_thread(self._verify, token.strip())
        except jwt.PyJWKClientConnectionError:
            raise  # our trouble, so the caller must not be told to log in again
        except (jwt.PyJWTError, TypeError, ValueError):
            return None
        granted = claims.get("scope") or claims.get("scp") or ()
        scopes = frozenset(granted.split() if isinstance(granted, str) else map(str, granted))
        subject = claims.get("sub") or claims.get("client_id")
        return Caller(str(subject), scopes, claims) if subject else None

    def _verify(self, token: str) -> dict[str, Any]:
        key: Any = self._keys.get_signing_key_from_jwt(token) if self._keys else self._key
        return jwt.decode(
            token,
            key,
            self._algorithms,
            audience=self._audience,
            issuer=self.issuer,
            leeway=_CLOCK_SKEW_SECONDS,
            options={"require": ["exp", "iss", "aud"]},
        )


def scopes_of(auth: JwtAuth, only_for: Sequence[str] | None = None) -> set[str]:
    """All of them, or those that a request for these tools needs. Any needs those under "*"."""
    return {
        scope
        for pattern, scopes in auth._scopes.items()
        if only_for is None or pattern == "*" or any(fnmatchcase(t, pattern) for t in only_for)
        for scope in scopes
    }
