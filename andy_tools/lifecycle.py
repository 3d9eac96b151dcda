"""Tools that need something opened before use and closed afterwards."""

from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from andy_tools.registry import ToolRegistry


class Toolset:
    """Decorates an async generator that opens a resource, yields its tools and then closes it.

    Pass the result in `AndyContainer(tools=...)`. Its tools exist while `lifespan()` is open.

        @Toolset
        async def database():
            async with connect() as db:
                yield [partial(find_order, db)]
    """

    def __init__(
        self, generator: Callable[[], AsyncIterator[Iterable[Callable[..., Any]]]]
    ) -> None:
        self._open = asynccontextmanager(generator)

    @asynccontextmanager
    async def _registered(self, registry: ToolRegistry) -> AsyncIterator[None]:
        """Keep the tools in `registry` for as long as their resource is open."""
        async with AsyncExitStack() as stack:
            opened = self._open()
            functions = await opened.__aenter__()
            # Code after the `yield` runs even when the host's block raised.
            stack.push_async_callback(opened.__aexit__, None, None, None)
            for function in functions:
                stack.callback(registry.unregister, registry.register(function).name)
            yield
