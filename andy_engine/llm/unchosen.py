"""Stand-ins for models that the host has not chosen."""

import warnings
from decimal import Decimal
from typing import Any

from andy_engine.llm.errors import ProviderError
from andy_engine.llm.prices import Prices
from andy_engine.llm.provider import DeltaSink, LlmProvider, ModelProfile, ModelReply, ModelRequest


class NoModel:
    """Holds the place of the model in a container that leaves it to each run's scope."""

    profile = ModelProfile("no model", prices=Prices(Decimal(0), Decimal(0)))

    async def complete(self, request: ModelRequest, deltas: DeltaSink | None = None) -> ModelReply:
        message = "no model is set; give RunScope(model=...), or Settings(model=...) as a default"
        raise ProviderError(message, kind="rejected")

    async def aclose(self) -> None:
        pass


class DefaultFallback:
    """An instance on another host, which is a fallback only because it is listed later."""

    def __init__(self, provider: LlmProvider, first: str, name: str) -> None:
        self._provider = provider
        self._warning = (
            f"The model {first!r} is down, so its conversation is going to {name!r}, on another "
            f"host, only because that is listed later. Set fallback=[] on {first!r} to prevent "
            f"this, or fallback=[{name!r}] to choose it."
        )

    def __getattr__(self, name: str) -> Any:
        return getattr(self._provider, name)

    @property
    def profile(self) -> ModelProfile:
        return self._provider.profile

    async def complete(self, request: ModelRequest, deltas: DeltaSink | None = None) -> ModelReply:
        warnings.warn(self._warning, stacklevel=1)
        return await self._provider.complete(request, deltas)

    async def aclose(self) -> None:
        await self._provider.aclose()
