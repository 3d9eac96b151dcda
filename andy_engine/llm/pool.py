"""Named model instances, each built on first use."""

from collections.abc import Mapping, Sequence

from andy_engine.llm.config import Endpoint
from andy_engine.llm.provider import LlmProvider
from andy_tools.clock import Clock
from andy_tools.text import did_you_mean


class ProviderPool:
    def __init__(
        self,
        endpoints: Mapping[str, Endpoint],
        fallbacks: Mapping[str, Sequence[str]],
        default: str | None,
        clock: Clock,
    ) -> None:
        self._endpoints = endpoints
        self._fallbacks = fallbacks
        self._default = default
        self._clock = clock
        self._built: dict[str, LlmProvider] = {}

    def get(self, name: str | None = None) -> LlmProvider:
        """The instance called `name`, or the default one."""
        name = name or self._default
        if name is None:
            raise ValueError(
                "No model is set. Pass Settings(model='openai/gpt-4o-mini'), set ANDY_MODEL, "
                "or use provider='local'."
            )
        if (key := name.lower()) not in self._built:
            if key not in self._endpoints:
                raise ValueError(
                    f"No model instance is called {name!r}.{did_you_mean(key, self._endpoints)} "
                    f"The settings define: {', '.join(self._endpoints) or 'none'}."
                )
            self._built[key] = _build(self._endpoints[key], self._clock)
        return self._built[key]

    def fallbacks_for(self, provider: LlmProvider) -> list[LlmProvider]:
        """None for a provider from elsewhere: a test's stand-in must not reach a real host."""
        name = next((name for name, built in self._built.items() if built is provider), None)
        return [] if name is None else [self.get(other) for other in self._fallbacks[name]]

    async def aclose(self) -> None:
        for provider in self._built.values():
            await provider.aclose()


def _build(endpoint: Endpoint, clock: Clock) -> LlmProvider:
    match endpoint.provider:
        case "openai-compatible":
            from andy_engine.llm.openai_compatible import OpenAICompatibleProvider

            return OpenAICompatibleProvider(endpoint, clock)
        case "litellm":
            from andy_engine.llm.litellm_provider import LiteLLMProvider

            return LiteLLMProvider(endpoint, clock)
        case "local":
            from andy_engine.llm.local import LocalProvider

            return LocalProvider(endpoint)
