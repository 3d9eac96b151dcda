"""A direct transport for servers that speak OpenAI's chat completions."""

import asyncio
import io
import json
import re
from contextlib import suppress
from typing import Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
from pydantic_core import from_json, to_json
from yarl import URL

from andy_engine.llm.assembly import Assembler
from andy_engine.llm.config import Endpoint, vendor_at
from andy_engine.llm.encoding import History, Json
from andy_engine.llm.errors import ProviderError, from_payload, retry_after_from
from andy_engine.llm.http import Sessions
from andy_engine.llm.provider import DeltaSink, ModelReply, ModelRequest
from andy_engine.llm.sse import SseDecoder
from andy_tools.clock import SYSTEM_CLOCK, Clock, Timeout

MAX_RESPONSE_BYTES = 64_000_000
_MAX_ERROR_BYTES = 64_000
_LARGE_BODY_BYTES = 2**20  # aiohttp sends a larger one in pieces only if it is a file
_STALE = (
    aiohttp.ServerDisconnectedError,
    aiohttp.ClientOSError,
    aiohttp.ClientConnectionResetError,
)


class OpenAICompatibleProvider:
    def __init__(self, endpoint: Endpoint, clock: Clock = SYSTEM_CLOCK) -> None:
        assert endpoint.base_url is not None
        self.profile = endpoint.profile
        self._endpoint = endpoint
        self._clock = clock
        base = URL(endpoint.base_url)
        self._url = (base / "chat/completions").with_query(base.query)
        self._proxy = _proxy_for(base)
        self._vendor = vendor_at(endpoint.base_url)
        is_newer_api = self._vendor == "openai" or re.match(r"o\d|gpt-[5-9]", endpoint.model)
        self._limit_field = "max_completion_tokens" if is_newer_api else "max_tokens"
        self._headers = {"Content-Type": "application/json"}
        if key := endpoint.key_for(endpoint.base_url):
            self._headers["Authorization"] = f"Bearer {key}"
        self._sessions = Sessions()
        self._idle_connections = 0

    async def complete(self, request: ModelRequest, deltas: DeltaSink | None = None) -> ModelReply:
        endpoint, streamed = self._endpoint, deltas is not None
        assembler = None  # made late, because a service has hundreds of requests waiting
        seconds = endpoint.idle_timeout if streamed else endpoint.request_timeout
        try:
            with Timeout(self._clock, seconds) as silence:
                async with await self._post(self._body(request, streamed)) as response:
                    if response.status >= 300:
                        raise await self._refusal(response)
                    assembler = Assembler(endpoint.origin, deltas)
                    await self._read(response, assembler, silence, streamed)
            if not assembler.is_finished:
                raise self._error("the reply ended before the model had finished")
            self._idle_connections += response.headers.get("Connection") != "close"
            return assembler.reply()
        except ProviderError as error:
            failure = error
        except TimeoutError:
            failure = self._error(f"nothing came from the model for {seconds:g} s")
        except (aiohttp.ClientError, OSError) as error:
            failure = self._error(f"{type(error).__name__}: {error}")
            failure.may_be_billed = not isinstance(error, aiohttp.ClientConnectorError)
        failure.usage = assembler.usage if assembler else None
        raise failure

    async def aclose(self) -> None:
        await self._sessions.aclose()

    def _body(self, request: ModelRequest, streamed: bool) -> bytes:
        """Joins bytes that were encoded once. What may change between turns comes last."""
        if (history := request.memo.get(self)) is None:
            history = request.memo[self] = History(self._endpoint.origin, _after_comma)
        head = b"{"
        if request.tools:
            declared = b'},{"type":"function","function":'.join(
                [t.declaration for t in request.tools]
            )
            head = b'{"tools":[{"type":"function","function":%b}],' % declared
        messages = history.convert(request.messages).copy()
        if request.system_prompt:
            messages.insert(0, _after_comma({"role": "system", "content": request.system_prompt}))
        # One join: each further copy of a long history would cost as much as the rest of the turn.
        messages[:1] = [head, b'"messages":[', *(first[1:] for first in messages[:1])]
        messages += [b"],", to_json(self._options(request, streamed))[1:]]
        return b"".join(messages)

    def _options(self, request: ModelRequest, streamed: bool) -> dict[str, Any]:
        model = self._endpoint.model
        options = {"model": model, self._limit_field: request.max_output_tokens}
        options |= self._endpoint.thinking_fields
        if streamed:
            options |= {"stream": True, "stream_options": {"include_usage": True}}
        if request.cache_key is not None:
            if self._vendor == "openai":
                options["prompt_cache_key"] = request.cache_key
            elif self._vendor == "openrouter" and model.startswith("anthropic/"):
                options["cache_control"] = {"type": "ephemeral"}
        if request.extra_body:
            options |= request.extra_body
        return {name: value for name, value in options.items() if value is not None}

    async def _post(self, body: bytes) -> aiohttp.ClientResponse:
        session = await self._sessions.get()
        may_be_stale = self._idle_connections > 0
        self._idle_connections -= may_be_stale
        while True:
            try:
                # A redirect would carry the conversation to a host that nobody configured.
                return await session.post(
                    self._url,
                    data=body if len(body) < _LARGE_BODY_BYTES else io.BytesIO(body),
                    headers=self._headers,
                    proxy=self._proxy,
                    allow_redirects=False,
                )
            except _STALE as error:
                # Servers close idle connections unannounced. Reopening one is not a retry.
                if not may_be_stale or isinstance(error, aiohttp.ClientConnectorError):
                    raise
                may_be_stale = False

    async def _read(
        self,
        response: aiohttp.ClientResponse,
        assembler: Assembler,
        silence: Timeout,
        streamed: bool,
    ) -> None:
        # The content type decides, because some gateways ignore the request's `stream`.
        content_type = response.headers.get("Content-Type", "")
        if "json" in content_type or not (streamed or "event-stream" in content_type):
            blocks = []
            while block := await self._next_block(response):
                blocks.append(block)
            self._feed(assembler, b"".join(blocks))
            return
        decoder = SseDecoder()
        while block := await self._next_block(response):
            advanced = False
            for event in decoder.feed(block):
                if event == b"[DONE]":
                    return await _drain(response)
                advanced |= self._feed(assembler, event)
            if advanced:
                silence.restart()
        for event in decoder.close():
            if event != b"[DONE]":
                self._feed(assembler, event)

    async def _next_block(self, response: aiohttp.ClientResponse) -> bytes:
        block = await response.content.readany()
        if response.content.total_bytes > MAX_RESPONSE_BYTES:
            message = f"the reply is over {MAX_RESPONSE_BYTES:,} bytes"
            raise ProviderError(message, provider=self._endpoint.provider, kind="rejected")
        return block

    def _feed(self, assembler: Assembler, data: bytes) -> bool:
        chunk = _parse(data)
        if isinstance(chunk, dict):
            if chunk.get("error") or chunk.get("object") == "error":
                raise self._error(chunk)
            try:
                return assembler.feed(chunk)
            except (TypeError, AttributeError, LookupError, ValueError, OverflowError):
                pass
        raise self._error(
            f"the reply is not a chat completion: {data[:4000].decode(errors='replace')}"
        )

    async def _refusal(self, response: aiohttp.ClientResponse) -> ProviderError:
        body = b""
        with suppress(aiohttp.ClientError):  # the status matters more than a broken body
            while len(body) < _MAX_ERROR_BYTES and (block := await response.content.readany()):
                body += block
        payload = _parse(body) or body.decode(errors="replace") or response.reason
        if response.status < 400:
            payload = "the server redirects; set base_url to the final address"
        elif response.status == 401 and "Authorization" not in self._headers:
            payload = f"no key was sent; set api_key for this base_url. {payload}"
        wait = retry_after_from(response.headers, self._clock.now())
        return self._error(payload, response.status, wait)

    def _error(
        self, payload: object, status: int | None = None, retry_after: float | None = None
    ) -> ProviderError:
        endpoint = self._endpoint
        return from_payload(
            payload,
            provider=endpoint.provider,
            secrets=endpoint.secrets,
            status=status,
            retry_after=retry_after,
        )


def _after_comma(message: Json) -> bytes:
    return b"," + to_json(message)


def _parse(data: bytes) -> Any:
    try:
        return from_json(data)
    except ValueError:
        try:  # slower, but it accepts lone surrogates and a BOM
            return json.loads(data.decode("utf-8-sig", "replace"))
        except (ValueError, RecursionError):
            return None


async def _drain(response: aiohttp.ClientResponse) -> None:
    """Wait a moment for the end of the body, without which the connection cannot be reused."""
    if not response.content.is_eof():
        with suppress(TimeoutError, aiohttp.ClientError):
            async with asyncio.timeout(0.05):
                await response.content.wait_eof()


def _proxy_for(url: URL) -> str | None:
    """Read once, because aiohttp's `trust_env` would do it in a thread for every request."""
    proxy = getproxies().get(url.scheme)
    host = url.host or ""
    is_loopback = host in ("localhost", "::1") or host.startswith("127.")
    return None if not proxy or is_loopback or proxy_bypass(host) else proxy
