"""HTTP for addresses that a model chose: screened after DNS, and again on every redirect."""

import ipaddress
import socket
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from andy_tools.builtin.services import Resolver
from andy_tools.results import ToolError
from andy_tools.support.frozen import frozen
from andy_tools.support.text import one_line

MAX_BODY_BYTES = 5_000_000
MAX_REDIRECTS = 5
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_SPECIAL_PURPOSE = ipaddress.ip_network("192.0.0.0/24")  # older Pythons call most of it global
_HARMLESS_HEADERS = {"accept", "accept-language", "content-type", "user-agent"}


@frozen
class Response:
    url: URL
    status: int
    content_type: str
    charset: str | None
    location: str | None
    body: bytes
    is_cut: bool

    @property
    def text(self) -> str:
        """The body as text, or a note of what it is if it is not text."""
        if b"\0" in self.body[:4096] and "16" not in (self.charset or ""):
            return f"[{len(self.body):,} bytes of {self.content_type}, which is not text]"
        try:
            return self.body.decode(self.charset or "utf-8-sig", "replace")
        except (LookupError, UnicodeError):
            return self.body.decode(errors="replace")


async def send(
    method: str,
    url: URL,
    headers: Mapping[str, str],
    body: bytes | None,
    connector: aiohttp.TCPConnector | None = None,
    max_bytes: int = MAX_BODY_BYTES,
) -> Response:
    """One request, with no redirect, proxy, cookie, second attempt or timeout of its own."""
    async with (
        aiohttp.ClientSession(
            connector=connector, middlewares=[_only_once], timeout=aiohttp.ClientTimeout()
        ) as session,
        session.request(method, url, headers=headers, data=body, allow_redirects=False) as response,
    ):
        received = bytearray()
        while len(received) <= max_bytes and (block := await response.content.readany()):
            received += block
        location = response.headers.get("Location") if 300 <= response.status < 400 else None
        content = bytes(received[:max_bytes])
        is_cut = len(received) > max_bytes
        return Response(
            url, response.status, response.content_type, response.charset, location, content, is_cut
        )


async def _only_once(
    request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """aiohttp would resend a PUT or a DELETE after these errors, though it may have arrived."""
    try:
        return await handler(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError) as error:
        raise aiohttp.ClientConnectionError from error


async def fetch(
    method: str,
    url: URL,
    headers: Mapping[str, str],
    body: bytes | None,
    *,
    may_reach: Callable[[str], bool],
    private_hosts: Sequence[str],
    resolver: Resolver | None,
    max_bytes: int = MAX_BODY_BYTES,
) -> Response:
    for _ in range(MAX_REDIRECTS + 1):
        # The socket factory sees the very address that is dialled, so DNS cannot change its mind.
        connector = aiohttp.TCPConnector(
            resolver=_Injected(resolver) if resolver else None,
            socket_factory=partial(_screened_socket, url.host or "", private_hosts),
        )
        response = await send(method, url, headers, body, connector, max_bytes)
        if response.location is None:
            return response
        target = url.join(URL(response.location))
        if not may_reach(str(target)):
            raise ToolError(
                f"The server answered {response.status} and redirects to "
                f"{one_line(str(target), 500)}, which needs permission of its own."
            )
        if target.origin() != url.origin():
            headers = {name: v for name, v in headers.items() if name.lower() in _HARMLESS_HEADERS}
        if response.status not in (307, 308) and method != "HEAD":
            method, body = "GET", None
        url = target
    raise ToolError(f"There were over {MAX_REDIRECTS} redirects.")


def is_public(text: str) -> bool:
    address = ipaddress.ip_address(text.partition("%")[0])
    if isinstance(address, ipaddress.IPv6Address):
        carried = ipaddress.IPv4Address(int(address) & 0xFFFFFFFF) if address in _NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or carried or address
    is_odd = address.is_multicast or address.is_reserved or getattr(address, "is_site_local", False)
    return address.is_global and not is_odd and address not in _SPECIAL_PURPOSE


def _screened_socket(host: str, private_hosts: Sequence[str], target: Any) -> socket.socket:
    family, kind, protocol, _, (address, *_) = target
    if not is_public(address) and not any(_names(entry, host, address) for entry in private_hosts):
        raise OSError(
            0, f"{address} is a private address; the host can allow it in Permissions.private_hosts"
        )
    return socket.socket(family, kind, protocol)


def _names(entry: str, host: str, address: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(address) in ipaddress.ip_network(entry, strict=False)
    return fnmatchcase(host.lower().rstrip("."), entry.lower())


class _Injected(AbstractResolver):
    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        return [
            ResolveResult(
                hostname=host,
                host=address,
                port=port,
                family=socket.AF_INET6 if ":" in address else socket.AF_INET,
                proto=0,
                flags=socket.AI_NUMERICHOST,
            )
            for address in await self._resolver(host)
        ]

    async def close(self) -> None:
        pass
