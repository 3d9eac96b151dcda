"""One folder's container, and the sessions that a terminal has open in it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from andy_engine.cli.setup import Launch
from andy_engine.sessions import Session


class Workspace:
    def __init__(self, launch: Launch) -> None:
        self.launch, self.container = launch, launch.container()
        self.sessions: list[Session] = []

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        """A task of its own holds the lifespan, so that any task may enter and any may leave."""
        is_open, may_close = asyncio.Event(), asyncio.Event()

        async def hold() -> None:
            async with self.container.lifespan():
                is_open.set()
                await may_close.wait()

        (holder := asyncio.create_task(hold())).add_done_callback(lambda _: is_open.set())
        try:
            await is_open.wait()
        except asyncio.CancelledError:
            holder.cancel()
            await asyncio.wait([holder])
            raise
        if holder.done():
            holder.result()
        try:
            yield
        finally:
            may_close.set()
            await holder

    async def reload_settings(self) -> None:
        await self.container.reconfigure(settings := self.launch.settings())
        if not self.launch.has_model and (settings.model_name or settings.models):
            self.container.llm_provider.reset_override()
            self.launch.has_model = True

    async def reload_servers(self) -> None:
        is_hosts = self.launch.choices.app is not None
        settings = self.container.settings() if is_hosts else self.launch.settings()
        await self.container.mcp().reload(settings.mcp_config or ())

    async def models_in_use(self) -> set[str]:
        return {_key(name) for each in self.sessions if (name := await _model_of(each))}

    async def rename_model(self, old: str, new: str) -> None:
        for session in self.sessions:
            if _key(await _model_of(session)) == _key(old):
                await session.configure(model=new)


async def _model_of(session: Session) -> str:
    return (await session.options()).get("model") or ""


def _key(instance: str) -> str:
    return instance.lower().replace("-", "_")
