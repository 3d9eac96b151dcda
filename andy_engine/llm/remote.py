"""What the providers that reach an `Endpoint` over HTTP have in common."""

import re
from functools import cached_property

from andy_engine.journal.messages import AssistantMessage
from andy_engine.journal.usage import Usage
from andy_engine.llm.endpoint import Endpoint
from andy_engine.llm.errors import ProviderError, from_payload
from andy_engine.llm.provider import ModelProfile, ModelReply, ModelRequest
from andy_engine.llm.wire.history import seal
from andy_engine.llm.wire.inline import InlineFilter, recovered
from andy_tools.support.clock import SYSTEM_CLOCK, Clock
from andy_tools.support.text import clean, redact

_CLOSED_MODELS = re.compile(r"claude|gemini|gpt-\d|(^|/)o\d")


class RemoteProvider:
    def __init__(self, endpoint: Endpoint, clock: Clock = SYSTEM_CLOCK) -> None:
        self.throttle = endpoint.throttle
        self.load_profile = endpoint.load_facts
        self._endpoint = endpoint
        self._origin = endpoint.origin
        self._is_open_model = not _CLOSED_MODELS.search(endpoint.model)
        self._clock = clock
        self._sessions = endpoint.connections

    @cached_property
    def profile(self) -> ModelProfile:
        return self._endpoint.profile

    async def aclose(self) -> None:
        await self._sessions.aclose()

    def _finished(
        self, reply: ModelReply, request: ModelRequest, prefix: bytes, shown: InlineFilter | None
    ) -> ModelReply:
        message = recovered(reply.message, request, self._is_open_model)
        if shown is not None:
            shown.finish(message)
        sealed = AssistantMessage(  # `replace` takes three times as long
            message.text,
            message.tool_calls,
            finish=message.finish,
            reasoning=message.reasoning,
            extras=message.extras,
            origin=self._origin,
            parts=message.parts,
            citations=message.citations,
            seal=seal(prefix, clean(message.text)) if prefix or message.parts else "",
        )
        return ModelReply(sealed, reply.usage, reply.cost, reply.searches)

    def _failed(self, error: ProviderError, usage: Usage | None) -> ProviderError:
        error.provider, error.usage = self._endpoint.provider, usage
        if (safe := redact(error.message, self._endpoint.secrets)) != error.message:
            error.message, error.details, error.args = safe, safe, (safe,)
        return error

    def _error(
        self, payload: object, status: int | None = None, retry_after: float | None = None
    ) -> ProviderError:
        return from_payload(
            payload,
            provider=self._endpoint.provider,
            secrets=self._endpoint.secrets,
            status=status,
            retry_after=retry_after,
        )
