"""The kinds of endpoint that can be added, and asking one what it serves."""

import asyncio
from collections.abc import Mapping
from contextlib import aclosing
from typing import Any, NamedTuple

from pydantic import ValidationError

from andy_engine import AndyContainer, ModelSettings, ProviderError, Settings
from andy_engine.cli.configuration.files import ConfigurationError

TIMEOUT_SECONDS = 10.0
_COMPATIBLE = "openai-compatible"


class Kind(NamedTuple):
    name: str
    title: str
    about: str
    provider: str
    base_url: str = ""
    key_variable: str = ""
    """The one that is read if the instance has no key of its own."""


KINDS = (
    Kind("anthropic", "Anthropic", "Claude", "anthropic", "", "ANTHROPIC_API_KEY"),
    Kind("openai", "OpenAI", "GPT", "openai", "", "OPENAI_API_KEY"),
    Kind("gemini", "Google", "Gemini", "gemini", "", "GEMINI_API_KEY"),
    Kind(
        "openrouter",
        "OpenRouter",
        "many vendors, one key",
        _COMPATIBLE,
        "https://openrouter.ai/api/v1",
        "OPENROUTER_API_KEY",
    ),
    Kind("ollama", "Ollama", "on this machine", _COMPATIBLE, "http://localhost:11434/v1"),
    Kind("llamacpp", "llama.cpp", "on this machine", _COMPATIBLE, "http://localhost:8080/v1"),
    Kind("server", "Another server", "vLLM, Azure, a gateway", _COMPATIBLE),
    Kind("litellm", "Another vendor", "through litellm", "litellm"),
)


def changed(instance: ModelSettings | None, changes: Mapping[str, Any]) -> ModelSettings:
    """Enough of it to reach the endpoint, before a model is chosen too."""
    names = ("model", "provider", "base_url", "api_key", "api_key_env")
    fields = {name: changes.get(name, getattr(instance, name, None)) for name in names}
    headers = {**(instance.headers if instance else {}), **(changes.get("headers") or {})}
    fields["headers"] = {name: value for name, value in headers.items() if value is not None}
    try:
        return ModelSettings.model_validate(fields | {"model": fields["model"] or "unchosen"})
    except ValidationError as error:
        first = error.errors()[0]
        problem = ": ".join([*map(str, first["loc"]), first["msg"].removeprefix("Value error, ")])
        raise ConfigurationError(f"{problem}.") from None


async def list_models(settings: Settings, instance: ModelSettings) -> list[str]:
    """It spends no tokens. `settings` bring the variables of `.env`."""
    async with aclosing(_pool(settings, {"asked": instance})) as pool:
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                names: list[str] = await pool.list_models("asked")
        except TimeoutError:
            raise ConfigurationError(f"No answer came within {TIMEOUT_SECONDS:g} s.") from None
        except ProviderError as error:
            raise ConfigurationError(str(error)) from None
    vendor, slash, _ = (instance.model or "").partition("/")
    is_routed = instance.provider == "litellm" or not (instance.provider or instance.base_url)
    prefix = f"{vendor}/" * bool(is_routed and slash)  # there, the prefix chooses the vendor
    return [prefix + name for name in names if name.strip() and name.isprintable()]


async def doubt(settings: Settings, instance: ModelSettings) -> str:
    """Why it may not work, if there is a reason."""
    try:
        names = await list_models(settings, instance)
    except ConfigurationError as problem:
        return f"The endpoint did not list its models. {problem}"
    model = instance.model_name or ""
    spellings = {model, model.removeprefix(f"{instance.provider}/"), f"{model}:latest"}
    return "" if spellings & {*names} else f"The endpoint answers, but does not list {model}."


def facts(settings: Settings, instance: ModelSettings, model: str) -> str:
    """Its window and prices, if the catalogue has them. The first call reads a large file."""
    asked = instance.model_copy(update={"model": model})
    profile = _pool(settings, {"asked": asked}).endpoints["asked"].profile
    found = [f"{profile.context_window:,} tokens"] if profile.context_window else []
    if prices := profile.prices:
        found.append(f"${float(prices.input):g} in, ${float(prices.output):g} out per million")
    return " · ".join(found)


def _pool(settings: Settings, models: dict[str, ModelSettings]) -> Any:
    alone = settings.model_copy(update={"model": None, "provider": None, "models": models})
    return AndyContainer(settings=alone).llm_providers()
