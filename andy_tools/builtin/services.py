"""What a host can supply to the web tools."""

from collections.abc import Awaitable, Callable, Sequence

Resolver = Callable[[str], Awaitable[Sequence[str]]]
"""From a host name to its addresses."""
WebSearch = Callable[[str], Awaitable[object]]
"""From a query to results, as text or as anything that can be JSON."""
