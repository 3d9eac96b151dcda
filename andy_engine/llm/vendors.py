"""What is particular to each vendor: its address, its key, and what it takes back."""

import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from andy_tools.support.frozen import frozen


@frozen
class Vendor:
    url: str = ""
    key_variables: tuple[str, ...] = ()
    litellm_variables: tuple[str, ...] = ()
    """Variables that only litellm obeys. With one of them set, it stays the default route."""

    # The rest is about chat completions.
    refused_fields: tuple[str, ...] = ()
    """Fields of a reply that must not be sent back."""
    required_fields: tuple[str, ...] = ()
    """Text fields that every assistant message needs, if only empty."""
    call_id: re.Pattern[str] = re.compile(r"[A-Za-z0-9_-]{1,40}")
    needs_alternation: bool = False
    """Two user turns must have a plain assistant turn between them."""


# By litellm's prefix.
VENDORS = {
    "anthropic": Vendor(
        "https://api.anthropic.com", ("ANTHROPIC_API_KEY",), ("ANTHROPIC_AUTH_TOKEN",)
    ),
    "cerebras": Vendor(
        "https://api.cerebras.ai/v1", ("CEREBRAS_API_KEY",), refused_fields=("reasoning_content",)
    ),
    "deepseek": Vendor(
        "https://api.deepseek.com", ("DEEPSEEK_API_KEY",), required_fields=("reasoning_content",)
    ),
    "gemini": Vendor(
        "https://generativelanguage.googleapis.com/v1beta", ("GEMINI_API_KEY", "GOOGLE_API_KEY")
    ),
    "groq": Vendor(
        "https://api.groq.com/openai/v1", ("GROQ_API_KEY",), refused_fields=("reasoning_content",)
    ),
    "mistral": Vendor(
        "https://api.mistral.ai/v1",
        ("MISTRAL_API_KEY",),
        refused_fields=("reasoning_content",),
        call_id=re.compile(r"[A-Za-z0-9]{9}"),
        needs_alternation=True,
    ),
    "openai": Vendor(
        "https://api.openai.com/v1",
        ("OPENAI_API_KEY",),
        # A gateway that is named so may serve only chat completions.
        ("OPENAI_BASE_URL", "OPENAI_API_BASE", "OPENAI_ORGANIZATION"),
    ),
    "openrouter": Vendor("https://openrouter.ai/api/v1", ("OPENROUTER_API_KEY",)),
    "xai": Vendor("https://api.x.ai/v1", ("XAI_API_KEY",)),
}
_BY_HOST = {urlsplit(vendor.url).hostname: name for name, vendor in VENDORS.items()}
_LITELLM_TRANSLATES = ("azure", "bedrock", "vertex_ai")
_MODEL_MAKERS = {"deepseek": r"deepseek-(chat|reasoner|v\d)", "mistral": r"(mi[sx]|[a-z]+s)tral"}


def vendor_at(url: str) -> str | None:
    address = urlsplit(url)
    is_secure = address.scheme == "https" and address.port in (None, 443)
    return _BY_HOST.get(address.hostname) if is_secure else None


def habits_of(vendor: str | None, model: str) -> Vendor:
    """An unknown server may apply any chat template, so it gets what the strictest accept."""
    if vendor in VENDORS:
        return VENDORS[vendor]
    if vendor in _LITELLM_TRANSLATES:
        return Vendor()
    makers = (name for name, pattern in _MODEL_MAKERS.items() if re.match(pattern, model))
    return VENDORS.get(next(makers, ""), Vendor(needs_alternation=True))


def keys_in(environment: Mapping[str, str], vendor: str | None = None) -> list[str]:
    """One vendor's keys, or every vendor's."""
    chosen = VENDORS.values() if vendor is None else [VENDORS[vendor]]
    keys = (environment.get(name, "").strip() for each in chosen for name in each.key_variables)
    return [key for key in keys if key]
