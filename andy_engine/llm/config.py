"""The settings of one model instance."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Annotated, Any, Literal, Self
from urllib.parse import unquote, urlsplit

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    field_validator,
    model_validator,
)

from andy_engine.llm.catalogue import Level
from andy_engine.llm.prices import Prices
from andy_engine.llm.vendors import keys_in
from andy_tools.support.given import Given, default

DEFAULT_LOCAL_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
EXAMPLE_MODEL = "openai/gpt-6-luna"
_SHORTEST_HEADER_SECRET = 8  # hiding a value such as "1" would garble every error


def _choice(value: object) -> object:
    return value.strip().lower().replace("_", "-") if isinstance(value, str) else value


def _seconds(value: object) -> object:
    return value.total_seconds() if isinstance(value, timedelta) else value


ProviderName = Annotated[
    Literal["litellm", "openai-compatible", "local", "openai", "anthropic", "gemini"],
    BeforeValidator(_choice),
]
Thinking = Annotated[Level, BeforeValidator(_choice)]
Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_seconds)]


class ModelSettings(BaseModel):
    """One model at one address, with its key.

        ModelSettings(model="openai/gpt-6-luna")
        ModelSettings(model="qwen3", base_url="http://localhost:8000/v1")

    Use it for a named instance in `Settings(models=...)`, or as a `RunScope`'s `model`.
    """

    model_config = ConfigDict(
        extra="forbid", str_strip_whitespace=True, hide_input_in_errors=True, defer_build=True
    )

    model: str | None = None
    """The model's name: "vendor/model", or what the server at `base_url` calls it."""
    provider: ProviderName | None = None
    """How the model is reached. By default it follows from `model` and `base_url`."""
    base_url: str | None = None
    """The address of the server, if it is not the vendor's own."""
    api_key: Given[SecretStr | None, str] = default(None)
    """The key. By default a vendor's usual variable is read, for that vendor's own address."""
    api_key_env: str | None = None
    """The name of the variable that holds the key, if `api_key` is not set."""
    headers: Given[dict[str, SecretStr], Mapping[str, str | SecretStr]] = default({})
    """Headers for every request. Their values are treated as secrets."""
    thinking: Thinking | None = None
    """The reasoning effort. A model that lacks the level gets its nearest one."""
    context_window: int | None = Field(default=None, gt=0)
    """The most tokens in one request. By default it comes from litellm's table of models."""
    prices: Given[Prices | None, Mapping[str, Any]] = default(None)
    """What the model charges. By default it comes from litellm's table of models."""
    overflow_patterns: Given[list[re.Pattern[str]], Sequence[str | re.Pattern[str]]] = default([])
    """Regular expressions for this server's own wording of a context overflow."""
    fallback: list[str] | None = None
    """Instances to try when this one stays down. By default, those listed after it."""

    @field_validator("base_url")
    @classmethod
    def _check_url(cls, url: str | None) -> str | None:
        if not url:
            return None
        try:
            parts = urlsplit(url)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid or re.search(r"\s", url):
            raise ValueError("must be a URL such as http://localhost:8000/v1")
        if parts.username or parts.password:
            raise ValueError("must not hold a user name or password; use api_key")
        path = parts.path.rstrip("/").removesuffix("/chat/completions")
        return parts._replace(path=path).geturl()

    @field_validator("api_key")
    @classmethod
    def _check_key(cls, key: SecretStr | None) -> SecretStr | None:
        value = key.get_secret_value().strip() if key else ""
        if not is_header_text(value):
            raise ValueError("holds a line break or another character that no key has")
        return SecretStr(value) if value else None

    @field_validator("api_key_env")
    @classmethod
    def _check_variable(cls, name: str | None) -> str | None:
        if name and not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise ValueError("must be a variable's name, such as MY_KEY; a key goes in api_key")
        return name or None

    @field_validator("headers")
    @classmethod
    def _check_headers(cls, headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
        for name, value in headers.items():
            if not re.fullmatch(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+", name):
                raise ValueError("a header's name holds only letters, digits and hyphens")
            if not is_header_text(value.get_secret_value()):
                raise ValueError(f"{name} holds a line break or a character that is not ASCII")
        return headers

    @model_validator(mode="after")
    def _check_provider(self) -> Self:
        if self.provider == "openai-compatible" and not self.base_url:
            raise ValueError("provider 'openai-compatible' needs base_url")
        return self

    @property
    def model_name(self) -> str | None:
        """The name in `model`, or the default local model's if `provider` is "local"."""
        return self.model or (DEFAULT_LOCAL_MODEL if self.provider == "local" else None)


def is_header_text(value: str) -> bool:
    return value.isascii() and value.isprintable()


def own_key(settings: ModelSettings, environment: Mapping[str, str]) -> str | None:
    """The key that the settings give, in `api_key` or else through `api_key_env`."""
    if settings.api_key is not None:
        return settings.api_key.get_secret_value()
    name = settings.api_key_env or ""  # the names in a .env file are read in upper case
    return (environment.get(name) or environment.get(name.upper(), "")).strip() or None


def secrets_of(settings: ModelSettings, environment: Mapping[str, str]) -> list[str]:
    values = [value.get_secret_value() for value in settings.headers.values()]
    values += [value.partition(" ")[2] for value in values]  # the token after "Bearer"
    query = urlsplit(settings.base_url or "").query
    return [
        *filter(None, [own_key(settings, environment)]),
        *(value for value in values if len(value) >= _SHORTEST_HEADER_SECRET),
        *map(unquote, re.findall(r"(?<!version)=([^&]{16,})", query)),
        *keys_in(environment),
    ]


def fingerprint(settings: ModelSettings) -> str:
    """Equal for settings that reach the same model in the same way, with the same secrets."""
    shown = [getattr(settings, name) for name in ModelSettings.model_fields]
    hidden = [
        key and key.get_secret_value() for key in (settings.api_key, *settings.headers.values())
    ]
    return hashlib.sha256(ascii([shown, hidden]).encode()).hexdigest()


def instance_key(name: str) -> str:
    """A variable's name has neither case nor hyphens, so an instance's name ignores both."""
    return name.lower().replace("-", "_")
