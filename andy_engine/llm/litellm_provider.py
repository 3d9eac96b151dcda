"""Every vendor that has no direct transport, through litellm."""

import asyncio
import json
import os
import re
from collections.abc import Iterator
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Any

import aiohttp

from andy_engine.journal.messages import ReplyPart
from andy_engine.llm.catalogue import effort_name
from andy_engine.llm.config import EXAMPLE_MODEL
from andy_engine.llm.endpoint import Endpoint, custom_url
from andy_engine.llm.errors import ProviderError, retry_after_from
from andy_engine.llm.litellm_import import load_litellm
from andy_engine.llm.provider import DeltaSink, ModelReply, ModelRequest
from andy_engine.llm.provider_tools import declared
from andy_engine.llm.remote import RemoteProvider
from andy_engine.llm.vendors import VENDORS, Vendor, habits_of, vendor_at
from andy_engine.llm.wire.anthropic import manual_thinking
from andy_engine.llm.wire.anthropic_reply import read_blocks
from andy_engine.llm.wire.chat_history import ChatHistory, declare
from andy_engine.llm.wire.chat_reply import ChatDecoder
from andy_engine.llm.wire.format import extra_of
from andy_engine.llm.wire.history import History, Json
from andy_engine.llm.wire.inline import InlineFilter
from andy_engine.llm.wire.schemas import with_any_of
from andy_tools.support.clock import SYSTEM_CLOCK, Clock, Timeout

_NO_KEY = "no-key"  # given none at all, litellm sends the environment's key to any host
_BREAKPOINT = {"cache_control": {"type": "ephemeral"}}
_MAY_GO_TO_RESPONSES = re.compile(r"gpt-[5-9]|codex|/o\d|responses/")


class LiteLLMProvider(RemoteProvider):
    def __init__(self, endpoint: Endpoint, clock: Clock = SYSTEM_CLOCK) -> None:
        super().__init__(endpoint, clock)
        self._is_claude = "claude" in endpoint.model.lower()
        self._litellm: Any = None
        self._route: dict[str, Any] = {}
        self._vendor = ""
        self._habits = Vendor()
        self._effort: Json = {}
        self._has_thinking_budget = False

    async def complete(self, request: ModelRequest, deltas: DeltaSink | None = None) -> ModelReply:
        endpoint = self._endpoint
        shown = None if deltas is None else InlineFilter(deltas, request, self._is_open_model)
        decoder = ChatDecoder(shown)
        seconds = endpoint.request_timeout if deltas is None else endpoint.idle_timeout
        try:
            if self._litellm is None:
                await asyncio.to_thread(self._prepare)
            history = self._history(request)
            arguments, prefix = self._arguments(request, history), history.prefix
            arguments["shared_session"] = await self._sessions.get()
            with Timeout(self._clock, seconds) as silence:
                if deltas is None:
                    reply = await self._whole(arguments, decoder)
                else:
                    reply = await self._stream(arguments, decoder, silence)
            return self._finished(reply, request, prefix, shown)
        except TimeoutError:
            failure = ProviderError(f"nothing came from the model for {seconds:g} s")
        except ProviderError as error:
            failure = error
        except Exception as error:
            failure = self.translate(error)
        raise self._failed(failure, decoder.usage)

    async def route(self) -> tuple[Any, Json]:
        """litellm, and the arguments that say where this model is, for calls that are not chat."""
        if self._litellm is None:
            await asyncio.to_thread(self._prepare)
        return self._litellm, {"custom_llm_provider": self._vendor, **self._route}

    async def _whole(self, arguments: Json, decoder: ChatDecoder) -> ModelReply:
        bodies: list[object] = []
        if self._is_claude:  # only litellm's log has Claude's own order and stop reason
            arguments["logger_fn"] = lambda call: bodies.append(call.get("original_response"))
        response = await self._litellm.acompletion(**arguments)
        decoder.feed(response.model_dump(warnings=False))
        parts: tuple[ReplyPart, ...] = ()
        with suppress(ValueError, TypeError, LookupError):  # Bedrock's has another shape
            body = json.loads(str(bodies[-1]))
            parts = read_blocks(body["content"]).message("stop").parts
            decoder.finish_reason = body["stop_reason"]
        reply = decoder.reply()
        if parts and reply.message.parts:
            return replace(reply, message=replace(reply.message, parts=parts))
        return reply

    async def _stream(self, arguments: Json, decoder: ChatDecoder, silence: Timeout) -> ModelReply:
        options = {"stream": True, "stream_options": {"include_usage": True}}
        async with aclosing(await self._litellm.acompletion(**arguments | options)) as stream:
            async for chunk in stream:
                if decoder.feed(chunk.model_dump(warnings=False)):
                    silence.restart()
            # litellm reports "stop" for a stream that merely ended.
            if not getattr(stream, "received_any_finish_reason", True):
                decoder.finish_reason = None
            elif decoder.finish_reason == "stop":  # and for a reason that it does not know
                decoder.finish_reason = getattr(stream, "received_finish_reason", None) or "stop"
        return decoder.reply()

    def _prepare(self) -> None:
        litellm, endpoint = load_litellm(), self._endpoint
        route: dict[str, Any] = {"model": endpoint.model}
        try:
            self._vendor = litellm.get_llm_provider(endpoint.model)[1]
        except litellm.BadRequestError:
            if not endpoint.base_url:
                message = f"model {endpoint.model!r} needs its vendor, as in {EXAMPLE_MODEL!r}"
                raise ProviderError(message, kind="rejected") from None
            self._vendor = route["custom_llm_provider"] = "openai"
        model = endpoint.model.removeprefix(f"{self._vendor}/")
        if endpoint.thinking:
            self._choose_effort(litellm, model, endpoint.thinking)
        if endpoint.headers:
            route["extra_headers"] = endpoint.headers
        self._route = route | self._address()
        is_any_server = self._vendor == "openai" and "api_base" in self._route
        vendor = vendor_at(self._route["api_base"]) if is_any_server else self._vendor
        self._habits = habits_of(vendor, model)
        self._litellm = litellm

    def _choose_effort(self, litellm: Any, model: str, wanted: str) -> None:
        """The nearest level that litellm will send to this model, if there is one."""
        for level in self._endpoint.facts.levels_near(wanted):
            effort = {"reasoning_effort": effort_name(level)}
            with suppress(litellm.UnsupportedParamsError, litellm.BadRequestError, ValueError):
                sent = litellm.get_optional_params(
                    model=model, custom_llm_provider=self._vendor, **effort
                )
                self._has_thinking_budget = "budget_tokens" in (sent.get("thinking") or {})
                self._effort = effort
                return

    def _address(self) -> dict[str, str]:
        endpoint, vendor = self._endpoint, VENDORS.get(self._vendor)
        if base_url := endpoint.base_url or (vendor and custom_url(self._vendor)):
            key = endpoint.checked_key(base_url, is_needed=False)
            return {"api_base": base_url, "api_key": key or _NO_KEY}
        has_token = self._vendor == "anthropic" and "ANTHROPIC_AUTH_TOKEN" in os.environ
        key = endpoint.checked_key(vendor.url if vendor else "", is_needed=not has_token)
        return {"api_key": key} if key else {}

    def _history(self, request: ModelRequest) -> History:
        if self._origin not in request.memo:
            request.memo[self._origin] = ChatHistory(
                self._origin,
                dict,
                is_bound=self._endpoint.binds_thinking,
                habits=self._habits,
                profile=self.profile,
            )
        history: History = request.memo[self._origin]
        return history

    def _arguments(self, request: ModelRequest, history: History) -> Json:
        endpoint = self._endpoint
        messages: list[Json] = list(history.convert(request))
        if request.system_prompt:
            messages.insert(0, {"role": "system", "content": request.system_prompt})
        arguments: Json = {
            **self._route,
            "messages": messages,
            "max_tokens": request.max_output_tokens,
            "max_retries": 0,
            "timeout": max(endpoint.request_timeout, endpoint.idle_timeout) + 5,
        }
        if not self._has_thinking_budget:
            arguments |= self._effort
        elif history.turn_has_thinking:
            level = self._effort["reasoning_effort"]
            arguments |= manual_thinking(level, request.max_output_tokens)
        if request.tools:
            arguments["tools"] = [declare(tool) for tool in request.tools]
        self._mend_for_vendor(arguments)
        if request.cache_key is not None:
            self._mark_for_cache(arguments, request.cache_key)
        declared(request.provider_tools, "litellm")  # which refuses any
        if extra := extra_of(request):
            self._add_extra_body(arguments, extra)
        return arguments

    def _mend_for_vendor(self, arguments: Json) -> None:
        functions = [tool["function"] for tool in arguments.get("tools", ())]
        if "gemini" in self._endpoint.model and self._vendor in ("gemini", "vertex_ai"):
            for function in functions:
                function["parameters"] = with_any_of(function["parameters"])
        elif self._vendor in ("openai", "azure") and _MAY_GO_TO_RESPONSES.search(
            arguments["model"]
        ):
            arguments["store"] = False
            for function in functions:
                function["strict"] = False

    def _mark_for_cache(self, arguments: Json, key: str) -> None:
        if self._vendor != "openai" and self._is_claude:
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

    def translate(self, error: Exception) -> ProviderError:
        cause = getattr(error, "original_exception", None) or error
        chain = list(_causes(cause))
        # litellm calls a lost connection a 500, and changes some real statuses too.
        status = getattr(cause, "litellm_provider_origin_status", None)
        status = status or getattr(cause, "status_code", None)
        is_lost = any(isinstance(link, aiohttp.ClientError | OSError) for link in chain)
        failure = self._error(
            {
                "type": type(cause).__name__,
                "body": getattr(cause, "body", ""),
                "message": str(cause),
            },
            status if isinstance(status, int) and status >= 400 and not is_lost else None,
            retry_after_from(getattr(cause, "litellm_response_headers", None), self._clock.now()),
        )
        if type(cause).__name__ == "UnsupportedParamsError":  # nothing was sent
            failure.status, failure.kind = None, "rejected"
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
