"""The settings of one model instance, and which key goes to which host."""

import os
import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Any, Literal, Self, get_args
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

from andy_engine.llm.prices import Prices, look_up
from andy_engine.llm.provider import ModelProfile

DEFAULT_LOCAL_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"

# litellm's prefix for a vendor: its host, and the variable that holds its key.
VENDORS = {
    "anthropic": ("api.anthropic.com", "ANTHROPIC_API_KEY"),
    "deepseek": ("api.deepseek.com", "DEEPSEEK_API_KEY"),
    "gemini": ("generativelanguage.googleapis.com", "GEMINI_API_KEY"),
    "groq": ("api.groq.com", "GROQ_API_KEY"),
    "mistral": ("api.mistral.ai", "MISTRAL_API_KEY"),
    "openai": ("api.openai.com", "OPENAI_API_KEY"),
    "openrouter": ("openrouter.ai", "OPENROUTER_API_KEY"),
    "xai": ("api.x.ai", "XAI_API_KEY"),
}


def _choice(value: object) -> object:
    return value.strip().lower().replace("_", "-") if isinstance(value, str) else value


def _seconds(value: object) -> object:
    return value.total_seconds() if isinstance(value, timedelta) else value


ProviderName = Annotated[Literal["litellm", "openai-compatible", "local"], BeforeValidator(_choice)]
_Level = Literal["off", "minimal", "low", "medium", "high"]
THINKING_LEVELS = get_args(_Level)
Thinking = Annotated[_Level, BeforeValidator(_choice)]
Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_seconds)]


class ModelSettings(BaseModel):
    model_config = ConfigDict(
        extra="forbid", str_strip_whitespace=True, hide_input_in_errors=True, defer_build=True
    )

    model: str | None = None
    provider: ProviderName | None = None
    base_url: str | None = None
    api_key: SecretStr | None = None
    thinking: Thinking | None = None
    context_window: int | None = Field(default=None, gt=0)
    prices: Prices | None = None
    overflow_patterns: list[re.Pattern[str]] = []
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
        return url.rstrip("/").removesuffix("/chat/completions")

    @field_validator("api_key")
    @classmethod
    def _check_key(cls, key: SecretStr | None) -> SecretStr | None:
        value = key.get_secret_value().strip() if key else ""
        if not (value.isascii() and value.isprintable()):
            raise ValueError("holds a line break or another character that no key has")
        return SecretStr(value) if value else None

    @model_validator(mode="after")
    def _check_provider(self) -> Self:
        if self.provider == "openai-compatible" and not self.base_url:
            raise ValueError("provider 'openai-compatible' needs base_url")
        return self

    @property
    def provider_name(self) -> ProviderName:
        return self.provider or ("openai-compatible" if self.base_url else "litellm")

    @property
    def model_name(self) -> str | None:
        return self.model or (DEFAULT_LOCAL_MODEL if self.provider == "local" else None)


class Endpoint:
    """One model at one address, ready to be called."""

    def __init__(
        self,
        settings: ModelSettings,
        *,
        idle_timeout: float = 300,
        request_timeout: float = 600,
        environment: Mapping[str, str] = os.environ,
    ) -> None:
        assert settings.model_name is not None
        self.provider = settings.provider_name
        self.model = settings.model_name
        self.base_url = settings.base_url
        self.thinking: str | None = settings.thinking
        self.fallback = settings.fallback
        self.idle_timeout = idle_timeout
        self.request_timeout = request_timeout
        self.environment = environment
        self._api_key = settings.api_key
        window, prices = look_up(self.model)
        self.profile = ModelProfile(
            self.model,
            settings.context_window or window,
            settings.prices or prices,
            tuple(pattern.pattern for pattern in settings.overflow_patterns),
        )
        address = urlsplit(self.base_url or "")
        self.origin = f"{self.provider}:{self.model}@{address.netloc}{address.path}".removesuffix(
            "@"
        )
        """Tags a reply's opaque fields, which only the endpoint that made them understands."""
        self._url_secrets = [unquote(v) for v in re.findall(r"=([^&]{16,})", address.query)]

    def key_for(self, url: str) -> str | None:
        """The configured key; failing that, a vendor's own key if `url` is that vendor's."""
        if self._api_key is not None:
            return self._api_key.get_secret_value()
        if (vendor := vendor_at(url)) is None:
            return None
        return self.environment.get(VENDORS[vendor][1], "").strip() or None

    @property
    def secrets(self) -> list[str]:
        own = [self._api_key.get_secret_value()] if self._api_key else []
        return own + self._url_secrets + vendor_keys(self.environment)

    @property
    def thinking_fields(self) -> dict[str, Any]:
        if self.thinking is None:
            return {}
        return {"reasoning_effort": "none" if self.thinking == "off" else self.thinking}


def instance_key(name: str) -> str:
    """A variable's name has neither case nor hyphens, so an instance's name ignores both."""
    return name.lower().replace("-", "_")


def vendor_at(url: str) -> str | None:
    address = urlsplit(url)
    if address.scheme != "https" or address.port not in (None, 443):
        return None
    return next((name for name, (host, _) in VENDORS.items() if host == address.hostname), None)


def vendor_keys(environment: Mapping[str, str]) -> list[str]:
    keys = (environment.get(variable, "").strip() for _, variable in VENDORS.values())
    return [key for key in keys if key]
