"""Every hosted vendor, through litellm."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import aclosing
from typing import Any

import aiohttp

from andy_engine.llm.assembly import Assembler
from andy_engine.llm.config import VENDORS, Endpoint, vendor_at
from andy_engine.llm.encoding import History, Json, declare
from andy_engine.llm.errors import ProviderError, from_payload, retry_after_from
from andy_engine.llm.http import Sessions
from andy_engine.llm.litellm_import import load_litellm
from andy_engine.llm.provider import DeltaSink, ModelReply, ModelRequest
from andy_tools.clock import SYSTEM_CLOCK, Clock, Timeout

_NO_KEY = "no-key"  # given none at all, litellm sends the environment's key to any host
_OTHER_CREDENTIALS = {"anthropic": "ANTHROPIC_AUTH_TOKEN", "gemini": "GOOGLE_API_KEY"}
_MIN_THINKING_BUDGET = 1024
_BREAKPOINT = {"cache_control": {"type": "ephemeral"}}


class LiteLLMProvider:
    def __init__(self, endpoint: Endpoint, clock: Clock = SYSTEM_CLOCK) -> None:
        self.profile = endpoint.profile
        self._endpoint = endpoint
        self._clock = clock
        self._sessions = Sessions()
        self._litellm: Any = None
        self._route: dict[str, Any] = {}
        self._vendor = ""
        self._thinking_budget = 0

    async def complete(self, request: ModelRequest, deltas: DeltaSink | None = None) -> ModelReply:
        endpoint = self._endpoint
        assembler = Assembler(endpoint.origin, deltas)
        seconds = endpoint.request_timeout if deltas is None else endpoint.idle_timeout
        try:
            if self._litellm is None:
                await asyncio.to_thread(self._prepare)
            arguments = self._arguments(request) | {"shared_session": await self._sessions.get()}
            with Timeout(self._clock, seconds) as silence:
                if deltas is None:
                    response = await self._litellm.acompletion(**arguments)
                    assembler.feed(response.model_dump(warnings=False))
                else:
                    await self._stream(arguments, assembler, silence)
            if not assembler.is_finished:
                raise ProviderError("the reply ended before the model had finished")
            return assembler.reply()
        except TimeoutError:
            failure = ProviderError(f"nothing came from the model for {seconds:g} s")
        except ProviderError as error:
            failure = error
        except Exception as error:
            failure = self.translate(error)
        failure.provider, failure.usage = endpoint.provider, assembler.usage
        raise failure

    async def route(self) -> tuple[Any, Json]:
        """litellm, and the arguments that say where this model is, for calls that are not chat."""
        if self._litellm is None:
            await asyncio.to_thread(self._prepare)
        return self._litellm, {"custom_llm_provider": self._vendor, **self._route}

    async def aclose(self) -> None:
        await self._sessions.aclose()

    async def _stream(self, arguments: Json, assembler: Assembler, silence: Timeout) -> None:
        options = {"stream": True, "stream_options": {"include_usage": True}}
        async with aclosing(await self._litellm.acompletion(**arguments | options)) as stream:
            async for chunk in stream:
                if assembler.feed(chunk.model_dump(warnings=False)):
                    silence.restart()
            # litellm reports "stop" for a stream that merely ended.
            if not getattr(stream, "received_any_finish_reason", True):
                assembler.finish_reason = None

    def _prepare(self) -> None:
        litellm, endpoint = load_litellm(), self._endpoint
        route: dict[str, Any] = {"model": endpoint.model}
        try:
            self._vendor = litellm.get_llm_provider(endpoint.model)[1]
        except litellm.BadRequestError:
            if not endpoint.base_url:
                message = f"model {endpoint.model!r} needs its vendor, as in 'openai/gpt-4o-mini'"
                raise ProviderError(message, kind="rejected") from None
            self._vendor = route["custom_llm_provider"] = "openai"
        if endpoint.thinking and "claude" in endpoint.model.lower():
            mapped = litellm.get_optional_params(
                model=endpoint.model.removeprefix(f"{self._vendor}/"),
                custom_llm_provider=self._vendor,
                **endpoint.thinking_fields,
            )
            self._thinking_budget = (mapped.get("thinking") or {}).get("budget_tokens", 0)
        self._route = route | self._address()
        self._litellm = litellm

    def _address(self) -> dict[str, str]:
        endpoint, vendor = self._endpoint, self._vendor
        base_url = endpoint.base_url
        if not base_url and vendor in VENDORS:  # litellm obeys these, so they are custom hosts too
            names = (f"{vendor.upper()}_BASE_URL", f"{vendor.upper()}_API_BASE")
            base_url = next(filter(None, map(os.environ.get, names)), None)
        if base_url:
            return {"api_base": base_url, "api_key": endpoint.key_for(base_url) or _NO_KEY}
        host, variable = VENDORS.get(vendor, ("", ""))
        if key := endpoint.key_for(f"https://{host}"):
            return {"api_key": key}
        if variable and not os.environ.get(_OTHER_CREDENTIALS.get(vendor, variable)):
            raise ProviderError(f"there is no key: set {variable} or api_key", kind="rejected")
        return {}

    def _arguments(self, request: ModelRequest) -> Json:
        endpoint = self._endpoint
        if (history := request.memo.get(self)) is None:
            history = request.memo[self] = History(endpoint.origin, dict)
        messages: list[Json] = list(history.convert(request.messages))
        if request.system_prompt:
            messages.insert(0, {"role": "system", "content": request.system_prompt})
        arguments: Json = {
            **self._route,
            **self._thinking(request.max_output_tokens),
            "messages": messages,
            "max_tokens": request.max_output_tokens,
            "max_retries": 0,
            "timeout": max(endpoint.request_timeout, endpoint.idle_timeout) + 5,
        }
        if request.tools:
            arguments["tools"] = [declare(tool) for tool in request.tools]
        if request.cache_key is not None:
            self._mark_for_cache(arguments, request.cache_key)
        if request.extra_body:
            self._add_extra_body(arguments, dict(request.extra_body))
        return arguments

    def _mark_for_cache(self, arguments: Json, key: str) -> None:
        if self._vendor != "openai" and "claude" in self._endpoint.model.lower():
            messages = arguments["messages"]
            for place in {0, len(messages) - 1}:
                messages[place] = _with_breakpoint(messages[place])
        elif self._vendor == "openai":
            base_url = self._route.get("api_base")
            if base_url is None or vendor_at(base_url) == "openai":
                arguments["prompt_cache_key"] = key

    def _add_extra_body(self, arguments: Json, fields: Json) -> None:
        """litellm translates the standard fields for each vendor; the rest go as they are."""
        for name in fields.keys() & set(self._litellm.OPENAI_CHAT_COMPLETION_PARAMS):
            arguments[name] = fields.pop(name)
        if self._vendor == "anthropic":  # this route would send a field called "extra_body"
            arguments |= fields
        elif fields:
            arguments["extra_body"] = fields

    def _thinking(self, max_tokens: int) -> Json:
        """Anthropic refuses a thinking budget that leaves no room within `max_tokens`."""
        if self._thinking_budget < max_tokens:
            return self._endpoint.thinking_fields
        budget = max_tokens * 3 // 4
        fits = budget >= _MIN_THINKING_BUDGET
        return {"thinking": {"type": "enabled", "budget_tokens": budget}} if fits else {}

    def translate(self, error: Exception) -> ProviderError:
        cause = getattr(error, "original_exception", None) or error
        chain = list(_causes(cause))
        # litellm calls a lost connection a 500, and changes some real statuses too.
        status = getattr(cause, "litellm_provider_origin_status", None)
        status = status or getattr(cause, "status_code", None)
        is_lost = any(isinstance(link, aiohttp.ClientError | OSError) for link in chain)
        failure = from_payload(
            {
                "type": type(cause).__name__,
                "body": getattr(cause, "body", ""),
                "message": str(cause),
            },
            provider=self._endpoint.provider,
            secrets=self._endpoint.secrets,
            status=status if isinstance(status, int) and status >= 400 and not is_lost else None,
            retry_after=retry_after_from(
                getattr(cause, "litellm_response_headers", None), self._clock.now()
            ),
        )
        if any(isinstance(link, aiohttp.ClientConnectorError) for link in chain):
            failure.may_be_billed = False
        return failure


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(10):
        if error is not None:
            yield error
            error = error.__cause__ or error.__context__


def _with_breakpoint(message: Json) -> Json:
    content = message["content"]
    if message["role"] == "tool":
        return message | _BREAKPOINT
    *before, last = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return message | {"content": [*before, last | _BREAKPOINT]}
