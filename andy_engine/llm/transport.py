"""The direct transport: one HTTP, stream and error path for every wire format."""

import asyncio
import io
import json
import re
from contextlib import suppress
from functools import cached_property
from typing import Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
from multidict import CIMultiDict
from pydantic_core import from_json
from yarl import URL

from andy_engine.llm.endpoint import Endpoint
from andy_engine.llm.errors import ProviderError, retry_after_from
from andy_engine.llm.provider import DeltaSink, LlmProvider, ModelReply, ModelRequest
from andy_engine.llm.remote import RemoteProvider
from andy_engine.llm.sse import SseDecoder
from andy_engine.llm.wire.decoding import Decoder, ReportedError
from andy_engine.llm.wire.format import WireFormat
from andy_engine.llm.wire.inline import InlineFilter
from andy_tools.support.clock import Clock, Timeout

MAX_RESPONSE_BYTES = 64_000_000
MAX_MODEL_PAGES = 100
_LISTING_SECONDS = 60
_MAX_ERROR_BYTES = 64_000
_LARGE_BODY_BYTES = 2**20  # aiohttp sends a larger one in pieces only if it is a file
_STALE = (
    aiohttp.ServerDisconnectedError,
    aiohttp.ClientOSError,
    aiohttp.ClientConnectionResetError,
)
_NETWORK = (aiohttp.ClientError, OSError)  # TimeoutError is an OSError
_MALFORMED = (TypeError, AttributeError, LookupError, ValueError, OverflowError)


class DirectProvider(RemoteProvider):
    def __init__(
        self,
        endpoint: Endpoint,
        wire: type[WireFormat],
        clock: Clock,
        litellm: LlmProvider | None = None,
    ) -> None:
        """`litellm` takes the requests whose `extra_body` the format cannot express."""
        super().__init__(endpoint, clock)
        assert endpoint.url is not None
        self._base = URL(endpoint.url)
        self._wire = wire(endpoint, self._base)
        self._urls = self._wire.url(False), self._wire.url(True)
        self._proxy = _proxy_for(self._base)
        self._litellm = litellm
        self._idle_connections = 0

    async def complete(self, request: ModelRequest, deltas: DeltaSink | None = None) -> ModelReply:
        endpoint, wire = self._endpoint, self._wire
        if (extra := request.extra_body) and not wire.understands(extra):
            if self._litellm is not None:
                return await self._litellm.complete(request, deltas)
            if fields := wire.untranslated & extra.keys():
                fix = "leave it out, or set provider='litellm'"
                message = f"extra_body's {min(fields)!r} cannot be sent in this format; {fix}"
                raise ProviderError(message, provider=endpoint.provider, kind="rejected")
        streamed = deltas is not None or request.max_output_tokens > wire.longest_whole_reply
        seconds = endpoint.idle_timeout if streamed else endpoint.request_timeout
        decoder = None  # made late, because a service has hundreds of requests waiting
        try:
            with Timeout(self._clock, seconds) as silence:
                body, prefix = wire.encode(request, streamed)
                async with await self._post(self._urls[streamed], body) as response:
                    del body
                    if response.status >= 300:
                        raise await self._refusal(response)
                    shown = (
                        None
                        if deltas is None
                        else InlineFilter(deltas, request, self._is_open_model)
                    )
                    decoder = wire.decoder(shown)
                    await self._read(response, decoder, silence, streamed)
            try:
                reply = decoder.reply()
            except _MALFORMED:
                raise self._error(f"the reply is not {wire.reply_name}") from None
        except (ProviderError, *_NETWORK) as error:
            failure = (
                error if isinstance(error, ProviderError) else self._network_error(error, seconds)
            )
            usage = None
            with suppress(*_MALFORMED):
                usage = decoder.usage if decoder else None
            raise self._failed(failure, usage) from None
        self._idle_connections += response.headers.get("Connection") != "close"
        return self._finished(reply, request, prefix, shown)

    async def list_models(self) -> list[str]:
        try:
            with Timeout(self._clock, _LISTING_SECONDS):
                return await self._model_names()
        except _NETWORK as error:
            raise self._network_error(error, _LISTING_SECONDS) from None

    async def _model_names(self) -> list[str]:
        session, url = await self._sessions.get(), self._wire.models_url
        names: dict[str, None] = {}
        for _ in range(MAX_MODEL_PAGES):
            options: dict[str, Any] = {"proxy": self._proxy, "allow_redirects": False}
            async with session.get(url, headers=self._headers, **options) as response:
                if response.status >= 300:
                    raise await self._refusal(response)
                page = _parse(await self._whole(response))
            try:
                found, query = self._wire.read_models(page)
            except _MALFORMED:
                raise self._error("the reply is not a list of models") from None
            names |= dict.fromkeys(found)
            if url == (url := url.update_query(query)):
                break
        return list(names)

    async def aclose(self) -> None:
        await super().aclose()
        if self._litellm is not None:
            await self._litellm.aclose()

    @cached_property
    def _headers(self) -> CIMultiDict[str]:
        is_needed = self._endpoint.provider != "openai-compatible"
        key = self._endpoint.checked_key(str(self._base), is_needed=is_needed)
        headers = CIMultiDict({"Content-Type": "application/json", **self._wire.headers(key)})
        headers.update(self._endpoint.headers)
        return headers

    def _network_error(self, error: Exception, seconds: float) -> ProviderError:
        if isinstance(error, TimeoutError):
            return self._error(f"nothing came from the model for {seconds:g} s")
        failure = self._error(f"{type(error).__name__}: {error}")
        failure.may_be_billed = not isinstance(error, aiohttp.ClientConnectorError)
        return failure

    async def _post(self, url: URL, body: bytes) -> aiohttp.ClientResponse:
        session = await self._sessions.get()
        may_be_stale = self._idle_connections > 0
        self._idle_connections -= may_be_stale
        while True:
            try:
                # A redirect would carry the conversation to a host that nobody configured.
                return await session.post(
                    url,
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
        self, response: aiohttp.ClientResponse, decoder: Decoder, silence: Timeout, streamed: bool
    ) -> None:
        # The content type decides, because some gateways ignore the request's `stream`.
        content_type = response.headers.get("Content-Type", "")
        if "json" in content_type or not (streamed or "event-stream" in content_type):
            self._feed(decoder, await self._whole(response))
            return
        events = SseDecoder()
        while True:
            block, advanced = await self._next_block(response), False
            for event in events.feed(block) if block else events.close():
                if event == b"[DONE]":
                    decoder.end()
                    return await _drain(response)
                advanced |= self._feed(decoder, event)
            if not block or decoder.is_over:
                return await _drain(response)
            if advanced:
                silence.restart()

    async def _whole(self, response: aiohttp.ClientResponse) -> bytes:
        blocks = []
        while not response.content.at_eof():
            blocks.append(await self._next_block(response))
        return b"".join(blocks)

    async def _next_block(self, response: aiohttp.ClientResponse) -> bytes:
        block = await response.content.readany()
        if response.content.total_bytes > MAX_RESPONSE_BYTES:
            message = f"the reply is over {MAX_RESPONSE_BYTES:,} bytes"
            raise ProviderError(message, provider=self._endpoint.provider, kind="rejected")
        return block

    def _feed(self, decoder: Decoder, data: bytes) -> bool:
        parsed, advanced = _parse(data), False
        try:
            # Where a gateway drops `alt=sse`, Gemini sends its events as one array.
            for event in parsed if isinstance(parsed, list) and parsed else (parsed,):
                if event.get("error") or "error" in (event.get("type"), event.get("object")):
                    raise self._error(event)
                advanced |= decoder.feed(event)
        except ReportedError as error:
            raise self._error(error.args[0]) from None
        except _MALFORMED:
            excerpt = data[:4000].decode(errors="replace")
            raise self._error(f"the reply is not {self._wire.reply_name}: {excerpt}") from None
        return advanced

    async def _refusal(self, response: aiohttp.ClientResponse) -> ProviderError:
        body = b""
        with suppress(aiohttp.ClientError):  # the status matters more than a broken body
            while len(body) < _MAX_ERROR_BYTES and (block := await response.content.readany()):
                body += block
        payload = _parse(body) or body.decode(errors="replace") or response.reason
        endpoint = self._endpoint
        if response.status < 400:
            payload = "the server redirects; set base_url to the final address"
        elif response.status == 401 and not endpoint.key_for(str(self._base)):
            payload = f"no key was sent; set api_key for this base_url. {payload}"
        elif response.status == 404 and not re.search(r"/v\d|api-version", str(response.url)):
            version = "/v1beta" if endpoint.provider == "gemini" else "/v1"
            payload = f"nothing is at this address; base_url may lack its {version}. {payload}"
        wait = retry_after_from(response.headers, self._clock.now())
        return self._error(payload, response.status, wait)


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
