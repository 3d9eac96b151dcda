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
    """What the engine needs to know about a model. Each provider has one as its `profile`."""

    name: str
    """The model's name in events, budgets and errors."""
    context_window: int | None = None
    """The most tokens in one request, or None if that is unknown."""
    prices: Prices | None = None
    """What its tokens cost. With None, a budget cannot have a `max_cost`."""
    overflow_patterns: tuple[str, ...] = ()
    """Regular expressions for this server's own wording of a context overflow."""
    max_output_tokens: int | None = None
    """The longest reply that the model can be asked for, or None if that is unknown."""
    file_types: tuple[str, ...] = ("",)
    """The media types of the files that it takes, or their beginnings, such as "audio/".

    The default matches every type. A text file is always allowed.
    """
    can_force_tools: bool = True
    """Whether it obeys `tool_choice`. If it does not, the model is asked in a notice."""


def takes_file(profile: ModelProfile, file: File) -> bool:
    return is_text(file) or file.media_type.startswith(profile.file_types)


@frozen(kw_only=True)
class ModelRequest:
    """Everything that one request sends to a model, before it is put in a vendor's format.

    Providers and `before_model` hooks get one. To change it in a hook, use `dataclasses.replace`.
    """

    system_prompt: str = ""
    messages: tuple[Message, ...]
    """The conversation as the model will see it, the oldest message first."""
    tools: tuple[Tool, ...] = ()
    """The tools that the model is offered."""
    max_output_tokens: int = 4096
    """The longest reply that is allowed, with its reasoning."""
    extra_body: Mapping[str, Any] | None = None
    """More fields for the request's body, such as `{"temperature": 0}`."""
    cache_key: str | None = None
    """Names the conversation to the provider's prompt cache. None turns caching off."""
    tool_choice: str | None = None
    """The name of a tool that the reply must call, or "required" for any."""
    provider_tools: tuple[str | Mapping[str, Any], ...] = ()
    """Tools that the vendor runs: "web_search", or a declaration in its own format."""
    purpose: Literal["turn", "summary", "judgment"] = "turn"
    """Whether it asks for a run's next reply, a checkpoint's summary or a judge's answer."""
    memo: dict[object, Any] = field(default_factory=dict, compare=False, repr=False)
    """A cache that lasts as long as the conversation. Providers keep encoded messages in it."""
    missing: tuple[str, ...] = field(default=(), compare=False)
    """What `session.request_at` could not rebuild, such as "tools". Otherwise it is empty.

    Only a turn that the first release stored lacks anything.
    """


@frozen
class ModelReply:
    """What a provider returns for one request: the model's message, and what it used."""

    message: AssistantMessage
    usage: Usage | None = None
    """The tokens used, or None to have them estimated. The engine fills in their cost."""
    cost: Decimal | None = None
    """US dollars, if the provider said what it charged. It is preferred to any price list."""
    searches: int = 0
    """How many web searches the vendor charges for."""


class DeltaSink(Protocol):
    """What a provider passes a streamed reply's pieces to, as they arrive."""

    def text(self, piece: str) -> None:
        """Take the next piece of the reply's text."""

    def reasoning(self, piece: str) -> None:
        """Take the next piece of the model's reasoning."""


def call_sink(deltas: DeltaSink | None) -> Callable[[object, str, str], None] | None:
    """A sink may also take pieces of arguments: a key for the call, its tool and the piece."""
    return getattr(deltas, "arguments", None)


class LlmProvider(Protocol):
    """A model, as the engine sees it. Write a class with these three members to add your own.

    Pass it as `AndyContainer(llm_provider=...)`. Retries, fallbacks and budgets are the engine's
    work, so a provider needs none of them.
    """

    @property
    def profile(self) -> ModelProfile:
        """The model's name, window and prices. A plain attribute will do."""

    async def complete(self, request: ModelRequest, deltas: DeltaSink | None = None) -> ModelReply:
        """Send the request once, and return the whole reply.

        If `deltas` is given, also pass it each piece as it arrives. Report a failure as
        ProviderError, since any other exception ends the run with `error`.
        """

    async def aclose(self) -> None:
        """Release connections. The provider may be used again afterwards."""


async def load_profiles(providers: Iterable[LlmProvider | None]) -> None:
    """Let those that read their profile from a file do so off the event loop."""
    for provider in providers:
        if (load := getattr(provider, "load_profile", None)) is not None:
            await load()
