"""Fetching a finished file from wherever a service says that it is."""

from collections.abc import Mapping

import aiohttp
from yarl import URL

from andy_engine.media.jobs import MAX_BYTES, MediaError
from andy_tools.builtin.fetching import fetch
from andy_tools.results import ToolError


async def download(address: str, service: URL, headers: Mapping[str, str]) -> bytes:
    """Only the service's own origin gets its headers, and only its host may be a private one."""
    try:
        url = service.join(URL(address))
        response = await fetch(
            "GET",
            url,
            headers if service.absolute and url.origin() == service.origin() else {},
            None,
            may_reach=lambda _: True,
            private_hosts=[service.host or ""],
            resolver=None,
            max_bytes=MAX_BYTES,
        )
    except (aiohttp.ClientError, OSError, ValueError, ToolError) as error:
        # Not its message: a signed address is a secret.
        raise MediaError(
            f"its file cannot be fetched ({type(error).__name__})",
            outcome_unknown=True,
            _may_pass=True,
        ) from None
    if response.status != 200 or response.is_cut:
        cause = f"is over {MAX_BYTES:,} bytes" if response.is_cut else f"got HTTP {response.status}"
        raise MediaError(
            f"its file {cause}", outcome_unknown=True, _may_pass=response.status >= 500
        )
    return response.body
