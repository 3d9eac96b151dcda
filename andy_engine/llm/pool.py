"""Named model instances, each built on first use."""

from collections.abc import Mapping, Sequence
from copy import copy

from andy_engine.llm.config import THINKING_LEVELS, Endpoint, instance_key
from andy_engine.llm.provider import LlmProvider
from andy_tools.clock import Clock
from andy_tools.text import did_you_mean


class ProviderPool:
    def __init__(
        self,
        endpoints: Mapping[str, Endpoint],
        default: str | None,
        default_fallback: Sequence[str] | None,
        summary_model: str | None,
        clock: Clock,
    ) -> None:
        self.endpoints = endpoints
        self.default = instance_key(default) if default else next(iter(endpoints), None)
        self._default_fallback = default_fallback
        self._summary_model = summary_model and instance_key(summary_model)
        self._clock = clock
        self._built: dict[str, LlmProvider] = {}

    def get(self, name: str | None = None, thinking: str | None = None) -> LlmProvider:
        """The instance called `name`, or the default one, at its own or another thinking level."""
        name = name or self.default
        if name is None:
            raise ValueError(
                "No model is set. Pass Settings(model='openai/gpt-4o-mini'), set ANDY_MODEL, "
                "or use provider='local'."
            )
        if (key := instance_key(name)) not in self._built:
            if key not in self.endpoints:
                raise ValueError(
                    f"No model instance is called {name!r}.{did_you_mean(key, self.endpoints)} "
                    f"The settings define: {', '.join(self.endpoints) or 'none'}."
                )
            self._built[key] = _build(self.endpoints[key], self._clock)
        if thinking is None:
            return self._built[key]
        if thinking not in THINKING_LEVELS:
            raise ValueError(f"thinking must be one of {', '.join(THINKING_LEVELS)}.")
        if (variant := f"{key}\0{thinking}") not in self._built:
            (endpoint := copy(self.endpoints[key])).thinking = thinking
            self._built[variant] = _build(endpoint, self._clock)
        return self._built[variant]

    def fallbacks_for(self, provider: LlmProvider) -> list[LlmProvider]:
        """None for a provider from elsewhere: a test's stand-in must not reach a real host."""
        name = next((name for name, built in self._built.items() if built is provider), None)
        if name is None:
            return []
        name = name.partition("\0")[0]
        chosen: Sequence[str] | None = self.endpoints[name].fallback
        if chosen is None and name == self.default:
            chosen = self._default_fallback
        if chosen is None:
            names = list(self.endpoints)
            chosen = [n for n in names[names.index(name) + 1 :] if n != self._summary_model]
        return [self.get(other) for other in chosen if instance_key(other) != name]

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
