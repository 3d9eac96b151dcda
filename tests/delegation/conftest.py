from contextlib import AsyncExitStack

import pytest

from andy_engine import AndyContainer, Settings
from tests.support.agents import look
from tests.support.cast import Cast


@pytest.fixture
async def start():
    """Starts a container whose model plays one script for each task."""
    async with AsyncExitStack() as stack:

        async def build(scripts, tools=(look,), settings=None, **overrides):
            cast = scripts if isinstance(scripts, Cast) else Cast(scripts)
            container = AndyContainer(
                settings=Settings(**settings or {}), tools=tools, llm_provider=cast, **overrides
            )
            await stack.enter_async_context(container.lifespan())
            return container, cast

        yield build
