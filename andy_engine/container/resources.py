"""Resources of a host's own container that live for one run."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from dependency_injector import containers, providers

from andy_tools.calls import resolved

_LOCAL = [providers.ContextLocalResource]


@asynccontextmanager
async def run_resources(
    *sources: containers.Container | providers.Provider[Any],
) -> AsyncIterator[None]:
    """Open the `ContextLocalResource` providers of your own container for one run.

        @asynccontextmanager
        async def run_scope(run):
            async with run_resources(shop):
                yield RunScope()

    A source is a dependency-injector container or a single provider. Each run gets instances of its
    own, which its tools receive through `Provide`.

    Raises:
        TypeError: A source is a plain `Resource`, which every run would share.
        ValueError: A source holds no `ContextLocalResource`.
    """
    found: dict[Any, None] = {}
    for source in sources:
        if isinstance(source, providers.Resource):
            raise TypeError(
                "A providers.Resource is shared by every run. Declare it as "
                "providers.ContextLocalResource, which has an instance for each."
            )
        own = [source] if isinstance(source, providers.ContextLocalResource) else []
        if not (local := [*own, *source.traverse(_LOCAL)]):
            raise ValueError(f"{type(source).__name__} holds no providers.ContextLocalResource.")
        found |= dict.fromkeys(local)
    for resource in found:
        resource.reset_state()  # what a caller has open is the caller's, and may close at any time
    async with AsyncExitStack() as stack:
        for resource in sorted(found, key=lambda each: len(list(each.traverse(_LOCAL)))):
            await resolved(resource.init())
            stack.push_async_callback(_close, resource)
        yield


async def _close(resource: providers.ContextLocalResource[Any]) -> None:
    await resolved(resource.shutdown())
