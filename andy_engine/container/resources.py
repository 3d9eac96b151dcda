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
    """Inside a `run_scope`: open each `ContextLocalResource` of `sources` for this run alone.

    A source is a container or a provider. Tools then get the resources through `Provide`.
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
