"""Named model instances, each built on first use."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from contextlib import aclosing
from datetime import date
from functools import cache
from typing import TYPE_CHECKING

from andy_engine.llm.catalogue import THINKING_LEVELS
from andy_engine.llm.config import EXAMPLE_MODEL, ModelSettings, fingerprint, instance_key
from andy_engine.llm.endpoint import OWN_FORMATS, Endpoint
from andy_engine.llm.errors import ProviderError
from andy_engine.llm.http import HttpSessions
from andy_engine.llm.provider import LlmProvider
from andy_engine.llm.throttle import Throttle
from andy_engine.llm.unchosen import DefaultFallback
from andy_tools.support.clock import SYSTEM_CLOCK, Clock
from andy_tools.support.text import did_you_mean

if TYPE_CHECKING:
    from andy_engine.llm.transport import DirectProvider

MAX_SCOPED_MODELS = 256


class NoModelError(ValueError):
    """The settings name no model."""


class ProviderPool:
    """The models of one container, by the names of their instances."""

    def __init__(self, clock: Clock) -> None:
        """It has no instances until `adopt` gives it some."""
        self._clock = clock
        self._built: dict[str, LlmProvider] = {}
        self._built_before: list[dict[str, LlmProvider]] = []
        self._identities: dict[str, object] = {}
        self._throttles: dict[object, Throttle] = {}
        self._scoped_connections = HttpSessions()
        self._lock = threading.Lock()
        self.adopt({}, None, None, None, Endpoint)

    def adopt(
        self,
        endpoints: Mapping[str, Endpoint],
        default: str | None,
        default_fallback: Sequence[str] | None,
        summary_model: str | None,
        endpoint_of: Callable[[ModelSettings], Endpoint],
    ) -> None:
        """Serve these from now on. Whoever has a provider, or a `copy` of the pool, keeps that."""
        identities: dict[str, object] = {}
        for name, endpoint in endpoints.items():
            key = endpoint.key_for(endpoint.url or "")
            account = (endpoint.origin, key, *endpoint.headers.items())
            endpoint.throttle = self._throttles.setdefault(account, endpoint.throttle)
            identities[name] = fingerprint(endpoint.settings), endpoint.url, account
        unchanged = {name for name in endpoints if identities[name] == self._identities.get(name)}
        self.endpoints, self._identities = endpoints, identities
        self.default = instance_key(default) if default else next(iter(endpoints), None)
        self._default_fallback = default_fallback
        self._summary_model = summary_model and instance_key(summary_model)
        self._endpoint_of = endpoint_of
        self._scoped: OrderedDict[str, LlmProvider] = OrderedDict()
        self._built_before.append(before := self._built)
        self._built = {n: p for n, p in [*before.items()] if n.partition("\0")[0] in unchanged}

    def get(self, name: str | None = None, thinking: str | None = None) -> LlmProvider:
        """Return the instance called `name`, or the default one. An unknown name is a ValueError.

        `thinking` gives the same model at another reasoning effort.
        """
        built = self._built  # first, so that no thread files an old endpoint among the new
        if (key := self._key(name)) not in built:
            built[key] = _build(self.endpoints[key], self._clock)
        if thinking is None:
            return built[key]
        if thinking not in THINKING_LEVELS:
            raise ValueError(f"thinking must be one of {', '.join(THINKING_LEVELS)}.")
        if (variant := f"{key}\0{thinking}") not in built:
            built[variant] = _build(self.endpoints[key].at_level(thinking), self._clock)
        return built[variant]

    async def list_models(self, name: str | None = None) -> list[str]:
        """Ask an instance's endpoint for the names of its models. It may raise ProviderError."""
        endpoint = self.endpoints[self._key(name)]
        if endpoint.provider == "local":
            return [endpoint.model]
        if endpoint.url is None:
            message = "this vendor's models cannot be listed; set base_url to its address"
            raise ProviderError(message, provider=endpoint.provider, kind="rejected")
        is_litellm = endpoint.provider == "litellm"
        wire = endpoint.model.partition("/")[0] if is_litellm else endpoint.provider
        async with aclosing(_direct(endpoint, wire, self._clock, None)) as provider:
            return await provider.list_models()

    def retirements(self) -> dict[str, date]:
        """The day on which each model stops being served, for those that have one."""
        days = {endpoint.model: endpoint.listing.retires_on for endpoint in self.endpoints.values()}
        return {model: day for model, day in days.items() if day is not None}

    async def load_facts(self) -> None:
        for endpoint in self.endpoints.values():
            await endpoint.load_facts()

    def fallbacks_for(self, provider: LlmProvider) -> list[LlmProvider]:
        """The instances to try after `provider`.

        A provider from elsewhere has none, since a test's stand-in must not reach a real host.
        """
        name = next((name for name, built in self._built.items() if built is provider), None)
        if name is None:
            return []
        name = name.partition("\0")[0]
        chosen: Sequence[str] | None = self.endpoints[name].settings.fallback
        if chosen is None and name == self.default:
            chosen = self._default_fallback
        if chosen is not None:
            return [self.get(other) for other in chosen if instance_key(other) != name]
        names, host = list(self.endpoints), self.endpoints[name].host
        return [
            self.get(other)
            if self.endpoints[other].host == host
            else DefaultFallback(self.get(other), name, other)
            for other in names[names.index(name) + 1 :]
            if other != self._summary_model
        ]

    def for_scope(self, model: ModelSettings | str | LlmProvider) -> list[LlmProvider]:
        """A run scope's model, and then only the fallbacks that it names."""
        if isinstance(model, str):
            first, named = self.get(model), self.endpoints[self._key(model)].settings.fallback
        elif isinstance(model, ModelSettings):
            first, named = self._of_settings(model), model.fallback
        elif hasattr(model, "complete"):
            first, named = model, None
        else:
            raise TypeError("A scope's model is a ModelSettings, an instance's name or a provider.")
        return [first, *map(self.get, named or ())]

    def secrets_in(self, model: ModelSettings | str | LlmProvider) -> list[str]:
        return self._endpoint_of(model).secrets if isinstance(model, ModelSettings) else []

    def summarizer_for(
        self, provider: LlmProvider, choice: LlmProvider | str | bool | None
    ) -> LlmProvider | None:
        """`choice` is a provider, an instance's name, True for `provider`, or False for none."""
        if choice is None:
            is_ours = provider in self._built.values()
            return self.get(self._summary_model) if self._summary_model and is_ours else None
        if isinstance(choice, bool):
            return provider if choice else None
        return self.get(choice) if isinstance(choice, str) else choice

    async def aclose(self) -> None:
        tables = [*self._built_before, self._built]
        for provider in {id(p): p for built in tables for p in built.values()}.values():
            await provider.aclose()
        await self._scoped_connections.aclose()

    def _of_settings(self, settings: ModelSettings) -> LlmProvider:
        if settings.model_name is None:
            raise ValueError("A scope's ModelSettings needs `model`.")
        with self._lock:
            if (provider := self._scoped.pop(key := fingerprint(settings), None)) is None:
                endpoint = self._endpoint_of(settings.model_copy(deep=True))
                endpoint.connections = self._scoped_connections
                provider = _build(endpoint, self._clock)
            self._scoped[key] = provider
            if len(self._scoped) > MAX_SCOPED_MODELS:
                self._scoped.popitem(last=False)  # a run that still uses it keeps it
        return provider

    def _key(self, name: str | None) -> str:
        if (name := name or self.default) is None:
            raise NoModelError(
                f"No model is set. Pass Settings(model={EXAMPLE_MODEL!r}), set ANDY_MODEL, "
                "or use provider='local'."
            )
        if (key := instance_key(name)) not in self.endpoints:
            raise ValueError(
                f"No model instance is called {name!r}.{did_you_mean(key, self.endpoints)} "
                f"The settings define: {', '.join(self.endpoints) or 'none'}."
            )
        return key


@cache
def spare_pool() -> ProviderPool:
    """For the scopes of agents that have no container."""
    return ProviderPool(SYSTEM_CLOCK)


def _build(endpoint: Endpoint, clock: Clock) -> LlmProvider:
    if endpoint.provider == "local":
        from andy_engine.llm.local import LocalProvider

        return LocalProvider(endpoint)
    if endpoint.provider == "litellm":
        from andy_engine.llm.litellm_provider import LiteLLMProvider

        return LiteLLMProvider(endpoint, clock)
    is_by_default = endpoint.provider in OWN_FORMATS and endpoint.settings.provider is None
    litellm = _build(endpoint.through_litellm(), clock) if is_by_default else None
    return _direct(endpoint, endpoint.provider, clock, litellm)


def _direct(
    endpoint: Endpoint, wire: str, clock: Clock, litellm: LlmProvider | None
) -> "DirectProvider":
    from andy_engine.llm.transport import DirectProvider

    match wire:
        case "openai":
            from andy_engine.llm.wire.responses import Responses

            return DirectProvider(endpoint, Responses, clock, litellm)
        case "anthropic":
            from andy_engine.llm.wire.anthropic import Anthropic

            return DirectProvider(endpoint, Anthropic, clock, litellm)
        case "gemini":
            from andy_engine.llm.wire.gemini import Gemini

            return DirectProvider(endpoint, Gemini, clock, litellm)
    from andy_engine.llm.wire.chat import Chat

    return DirectProvider(endpoint, Chat, clock)
