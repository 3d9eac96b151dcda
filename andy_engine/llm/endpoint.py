"""One model at one address: which route reaches it, and which key may go there."""

import asyncio
import os
import re
from collections.abc import Mapping
from copy import copy
from urllib.parse import urlsplit

from andy_engine.llm import catalogue
from andy_engine.llm.config import ModelSettings, is_header_text, own_key, secrets_of
from andy_engine.llm.errors import ProviderError
from andy_engine.llm.http import HttpSessions
from andy_engine.llm.provider import ModelProfile
from andy_engine.llm.throttle import Throttle
from andy_engine.llm.vendors import VENDORS, keys_in, vendor_at
from andy_tools.attachments import PDF

OWN_FORMATS = ("openai", "anthropic", "gemini")
# litellm's own sub-routes, and models that only its other endpoints serve.
_LITELLM_MODELS = re.compile(r"/|search|audio|realtime|-instruct|-image|-tts")
_LITELLM_VARIABLES = ("SSL_VERIFY", "SSL_CERTIFICATE")
_PATH_ENDS = {"/responses": "openai", "/messages": "anthropic", "enerateContent": "gemini"}
_OFFICE_TYPES = tuple(
    f"application/{start}" for start in ("msword", "rtf", "vnd.ms-", "vnd.oasis.", "vnd.openxml")
)
_UNBOUND_CLAUDE = re.compile(r"claude-(\w+-)?[1-4]\b")


class Endpoint:
    def __init__(
        self,
        settings: ModelSettings,
        *,
        idle_timeout: float = 300,
        request_timeout: float = 600,
        environment: Mapping[str, str] = os.environ,
    ) -> None:
        assert settings.model_name is not None
        self.settings = settings
        self.model = settings.model_name
        self.base_url = settings.base_url
        self.thinking: str | None = settings.thinking
        self.idle_timeout = idle_timeout
        self.request_timeout = request_timeout
        self.environment = environment
        self.provider: str = settings.provider or self._default_provider()
        self.throttle = Throttle()
        self.connections = HttpSessions()
        own = self.provider if self.provider in OWN_FORMATS else None
        self._listed_as = self.bare_model, vendor_at(self.base_url or "") or own

    def at_level(self, thinking: str) -> "Endpoint":
        (other := copy(self)).thinking = thinking
        return other

    def through_litellm(self) -> "Endpoint":
        (other := copy(self)).provider = "litellm"
        return other

    @property
    def origin(self) -> str:
        """Tags a reply's opaque fields, which only the endpoint that made them understands."""
        address = urlsplit(self.base_url or "")
        return f"{self.provider}:{self.model}@{address.netloc}{address.path}".removesuffix("@")

    @property
    def url(self) -> str | None:
        """Where requests go. None if only litellm knows."""
        vendor = self.provider if self.provider in OWN_FORMATS else self.model.partition("/")[0]
        if self.base_url or vendor not in VENDORS:
            return self.base_url
        return custom_url(vendor) or VENDORS[vendor].url

    @property
    def host(self) -> str:
        """The party that gets the requests, by its address if that is known."""
        vendor = "local" if self.provider == "local" else self.model.partition("/")[0]
        return urlsplit(self.url or "").netloc or vendor

    @property
    def bare_model(self) -> str:
        """The name on the wire. On another vendor's host, "openai/" is a part of it."""
        is_elsewhere = vendor_at(self.url or "") not in (None, self.provider)
        return self.model if is_elsewhere else self.model.removeprefix(f"{self.provider}/")

    @property
    def binds_thinking(self) -> bool:
        """Whether the model's signatures cover all that came before them."""
        return self._is_claude and not _UNBOUND_CLAUDE.search(self.model.lower())

    @property
    def facts(self) -> catalogue.ModelFacts:
        return self.listing if self._needs_catalogue else catalogue.ModelFacts()

    @property
    def listing(self) -> catalogue.ModelFacts:
        return catalogue.look_up(*self._listed_as)

    @property
    def profile(self) -> ModelProfile:
        settings, facts = self.settings, self.facts
        return ModelProfile(
            self.model,
            settings.context_window or facts.context_window,
            settings.prices or facts.prices,
            tuple(pattern.pattern for pattern in settings.overflow_patterns),
            facts.max_output_tokens,
            self._file_types,
            facts.can_force_tools and not (self._is_claude and self.thinking not in (None, "off")),
        )

    @property
    def thinking_level(self) -> str | None:
        """The nearest level that the model has, if one was asked for and it has any."""
        return next(iter(self.facts.levels_near(self.thinking)), None) if self.thinking else None

    async def load_facts(self) -> None:
        """Read the catalogue now, so that `profile` will not hold up the event loop."""
        if self._needs_catalogue and not catalogue.is_loaded():
            await asyncio.to_thread(lambda: self.facts)

    def key_for(self, url: str) -> str | None:
        """The configured key; failing that, a vendor's own key if `url` is that vendor's."""
        if self.settings.api_key or self.settings.api_key_env:
            return own_key(self.settings, self.environment)
        vendor = vendor_at(url)
        return next(iter(keys_in(self.environment, vendor)), None) if vendor else None

    def checked_key(self, url: str, *, is_needed: bool) -> str | None:
        key, variable = self.key_for(url), self.settings.api_key_env
        if key and not is_header_text(key):
            raise ProviderError("the key holds a character that no key has", kind="rejected")
        if key is None and variable:
            message = "there is no key: the variable that api_key_env names is not set"
            if variable.isupper():  # anything else may be a key, put there by mistake
                message = f"there is no key: set {variable}, which api_key_env names"
            raise ProviderError(message, kind="rejected")
        if key is None and is_needed and not self.headers and (vendor := vendor_at(url)):
            message = f"there is no key: set {VENDORS[vendor].key_variables[0]} or api_key"
            raise ProviderError(message, kind="rejected")
        return key

    @property
    def headers(self) -> dict[str, str]:
        return {name: value.get_secret_value() for name, value in self.settings.headers.items()}

    @property
    def secrets(self) -> list[str]:
        return secrets_of(self.settings, self.environment)

    @property
    def _is_claude(self) -> bool:
        return "claude" in self.model.lower() or self.provider == "anthropic"

    @property
    def _file_types(self) -> tuple[str, ...]:
        if self.provider == "gemini":
            return PDF, "audio/", "video/"
        documents = (PDF, *_OFFICE_TYPES) if self.provider == "openai" else (PDF,)
        hears = self.facts.hears and not (self._is_claude or self.provider == "openai")
        return documents * self.facts.reads_documents + ("audio/wav", "audio/mpeg") * hears

    @property
    def _needs_catalogue(self) -> bool:
        is_described = self.settings.context_window and self.settings.prices
        return not is_described or bool(self.thinking)

    def _default_provider(self) -> str:
        if self.base_url:
            path = urlsplit(self.base_url).path
            pasted = (name for end, name in _PATH_ENDS.items() if path.endswith(end))
            return next(pasted, "openai-compatible")
        vendor, _, name = self.model.partition("/")
        if vendor not in OWN_FORMATS or not name or _LITELLM_MODELS.search(name):
            return "litellm"
        variables = (*_LITELLM_VARIABLES, *VENDORS[vendor].litellm_variables)
        is_login_token = (self.key_for(VENDORS[vendor].url) or "").startswith("sk-ant-oat")
        return "litellm" if is_login_token or any(map(os.environ.get, variables)) else vendor


def custom_url(vendor: str) -> str | None:
    """The vendors' SDKs and litellm obey these variables, so they name custom hosts too."""
    names = (f"{vendor.upper()}_BASE_URL", f"{vendor.upper()}_API_BASE")
    return next(filter(None, map(os.environ.get, names)), None)
