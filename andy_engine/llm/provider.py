"""The protocol between the engine and any model."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import field
from decimal import Decimal
from typing import Any, Literal, Protocol

from andy_engine.journal.messages import AssistantMessage, Message
from andy_engine.journal.usage import Usage
from andy_engine.llm.prices import Prices
from andy_tools.attachments import File, is_text
from andy_tools.support.frozen import frozen
from andy_tools.tool import Tool


@frozen
class ModelProfile:
    """What the engine needs to know about a model."""

    name: str
    context_window: int | None = None
    prices: Prices | None = None
    overflow_patterns: tuple[str, ...] = ()
    """Regular expressions for this server's own wording of a context overflow."""
    max_output_tokens: int | None = None
    """The longest reply that the model can be asked for."""
    file_types: tuple[str, ...] = ("",)
    """The beginnings of the media types that it takes. Any model takes a text file."""
    can_force_tools: bool = True


def takes_file(profile: ModelProfile, file: File) -> bool:
    return is_text(file) or file.media_type.startswith(profile.file_types)


@frozen(kw_only=True)
class ModelRequest:
    system_prompt: str = ""
    messages: tuple[Message, ...]
    tools: tuple[Tool, ...] = ()
    max_output_tokens: int = 4096
    extra_body: Mapping[str, Any] | None = None
    cache_key: str | None = None
    """Names the conversation to the provider's prompt cache. None turns caching off."""
    tool_choice: str | None = None
    """The name of a tool that the reply must call, or "required" for any."""
    provider_tools: tuple[str | Mapping[str, Any], ...] = ()
    """Tools that the vendor runs: "web_search", or a declaration in its own format."""
    purpose: Literal["turn", "summary", "judgment"] = "turn"
    memo: dict[object, Any] = field(default_factory=dict, compare=False, repr=False)
    """Lasts as long as the conversation. Providers keep encoded messages here."""
    missing: tuple[str, ...] = field(default=(), compare=False)
    """From `request_at`: what the release that stored the session did not record."""


@frozen
class ModelReply:
    message: AssistantMessage
    usage: Usage | None = None
    """None when the provider reported none. The engine fills in its cost."""
    cost: Decimal | None = None
    """US dollars, if the provider said what it charged. It is preferred to any price list."""
    searches: int = 0
    """How many web searches the vendor charges for."""


class DeltaSink(Protocol):
    """Receives a reply's pieces as they arrive."""

    def text(self, piece: str) -> None: ...

    def reasoning(self, piece: str) -> None: ...


def call_sink(deltas: DeltaSink | None) -> Callable[[object, str, str], None] | None:
    """A sink may also take pieces of arguments: a key for the call, its tool and the piece."""
    return getattr(deltas, "arguments", None)


class LlmProvider(Protocol):
    @property
    def profile(self) -> ModelProfile: ...

    async def complete(self, request: ModelRequest, deltas: DeltaSink | None = None) -> ModelReply:
        """Make one attempt, streamed if `deltas` is given. Fail only with ProviderError."""

    async def aclose(self) -> None:
        """Release connections. The provider may be used again afterwards."""


async def load_profiles(providers: Iterable[LlmProvider | None]) -> None:
    """Let those that read their profile from a file do so off the event loop."""
    for provider in providers:
        if (load := getattr(provider, "load_profile", None)) is not None:
            await load()
