"""One folder's container, and the sessions that a terminal has open in it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple
from urllib.parse import urlsplit

from andy_engine.cli.setup import Launch
from andy_engine.cli.spelling import normal
from andy_engine.cli.stand_ins import Absent
from andy_engine.sessions import Session


class Model(NamedTuple):
    name: str
    host: str = ""
    thinking: str = ""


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
        has_model = bool(settings.model_name or settings.models or self.launch.choices.mock)
        if has_model and not self.launch.has_model:
            self.container.llm_provider.reset_override()
        elif self.launch.has_model and not has_model:
            self.container.llm_provider.override(Absent())
        self.launch.has_model = has_model

    async def reload_servers(self) -> None:
        is_hosts = self.launch.choices.app is not None
        settings = self.container.settings() if is_hosts else self.launch.settings()
        await self.container.mcp().reload(settings.mcp_config or ())

    def model_of(self, instance: str | None) -> Model:
        """The model of that instance, or of the default one."""
        pool = self.container.llm_providers()
        if instance is None and self.container.llm_provider.overridden:
            name = self.container.llm_provider().profile.name
            return Model(name if self.launch.has_model else "no model")
        if (endpoint := pool.endpoints.get(normal(instance or pool.default or ""))) is None:
            return Model(instance or "no model")
        return Model(endpoint.model, urlsplit(endpoint.url or "").netloc, endpoint.thinking or "")

    async def models_in_use(self) -> set[str]:
        default = self.container.llm_providers().default or ""
        return {normal(await _model_of(each) or default) for each in self.sessions}

    async def rename_model(self, old: str, new: str) -> None:
        for session in self.sessions:
            if normal(await _model_of(session)) == normal(old):
                await session.configure(model=new)


async def _model_of(session: Session) -> str:
    return (await session.options()).get("model") or ""
