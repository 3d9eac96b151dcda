"""A Hugging Face model in this process, for people with no key and no server."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from decimal import Decimal
from typing import Any

from andy_engine.journal.messages import AssistantMessage
from andy_engine.journal.usage import Usage
from andy_engine.llm import local_prompt
from andy_engine.llm.endpoint import Endpoint
from andy_engine.llm.errors import ProviderError
from andy_engine.llm.prices import Prices
from andy_engine.llm.provider import DeltaSink, ModelProfile, ModelReply, ModelRequest
from andy_engine.llm.provider_tools import declared
from andy_engine.llm.wire.chat_history import ChatHistory, declare
from andy_engine.llm.wire.history import Json
from andy_engine.llm.wire.inline import InlineFilter, recovered
from andy_tools.support.extras import require_extra
from andy_tools.support.text import redact

_FREE = Prices(Decimal(0), Decimal(0))


class LocalProvider:
    """Serves one request at a time, in a thread. The first downloads and loads the model."""

    def __init__(self, endpoint: Endpoint) -> None:
        require_extra("local", "torch", "transformers")
        self.profile = ModelProfile(
            endpoint.model,
            endpoint.settings.context_window,
            endpoint.settings.prices or _FREE,
            tuple(pattern.pattern for pattern in endpoint.settings.overflow_patterns),
            file_types=(),
            can_force_tools=False,
        )
        self._endpoint = endpoint
        self._lock = threading.Lock()
        self._loaded: tuple[Any, Any] | None = None

    async def complete(self, request: ModelRequest, deltas: DeltaSink | None = None) -> ModelReply:
        declared(request.provider_tools, "local")  # which refuses any
        loop, abandoned = asyncio.get_running_loop(), threading.Event()
        reply: Future[ModelReply] = Future()
        shown = None if deltas is None else InlineFilter(deltas, request, True)

        def deliver(piece: str) -> None:
            if shown is not None and not abandoned.is_set():
                shown.text(piece)

        def work() -> None:
            with self._lock:
                if reply.set_running_or_notify_cancel():
                    try:
                        reply.set_result(
                            self._generate(
                                request, abandoned, lambda p: loop.call_soon_threadsafe(deliver, p)
                            )
                        )
                    except Exception as error:
                        reply.set_exception(self._translate(error))

        # A daemon thread, so that Ctrl-C during a download does not wait for it.
        threading.Thread(target=work, name="andy-local-model", daemon=True).start()
        try:
            written = await asyncio.wrap_future(reply)
        finally:
            abandoned.set()
        message = recovered(written.message, request, True)
        if shown is not None:
            shown.finish(message)
        return replace(written, message=message)

    async def aclose(self) -> None:
        self._loaded = None

    def _load(self) -> tuple[Any, Any]:
        if self._loaded is None:
            import torch
            from transformers import AutoModelForCausalLM, AutoTokenizer

            # The hub's client shows download progress on stderr.
            tokenizer = AutoTokenizer.from_pretrained(self._endpoint.model)
            if not tokenizer.chat_template:
                raise ValueError("it has no chat template; choose an instruction-tuned model")
            model: Any = AutoModelForCausalLM.from_pretrained(self._endpoint.model, dtype="auto")
            self._loaded = tokenizer, model.to(torch.accelerator.current_accelerator(True) or "cpu")
        return self._loaded

    def _generate(
        self, request: ModelRequest, abandoned: threading.Event, send: Callable[[str], object]
    ) -> ModelReply:
        tokenizer, model = self._load()
        inputs = self._prompt(tokenizer, request).to(model.device)
        size = inputs["input_ids"].shape[1]
        window = (
            getattr(model.config, "max_position_embeddings", None)
            or size + request.max_output_tokens
        )
        if size >= window:
            message = (
                f"the maximum context length is {window} tokens, and the request has {size} tokens"
            )
            raise ProviderError(message, provider="local", kind="overflow")
        allowance, sent = min(request.max_output_tokens, window - size), 0

        def decode(tokens: Any) -> str:
            return str(tokenizer.decode(tokens[0, size:], skip_special_tokens=True))

        def after_token(tokens: Any, *_: object, **__: object) -> bool:
            nonlocal sent
            visible = local_prompt.visible_part(decode(tokens).rstrip("\ufffd"))
            if len(visible) > sent and not abandoned.is_set():
                send(visible[sent:])
                sent = len(visible)
            return abandoned.is_set()

        options = {"do_sample": False, **(request.extra_body or {}), "max_new_tokens": allowance}
        tokens = model.generate(**inputs, **options, stopping_criteria=[after_token])
        text, calls = local_prompt.parse_reply(decode(tokens))
        if not calls and len(text) > sent and not abandoned.is_set():
            send(text[sent:])
        written = tokens.shape[1] - size
        is_cut = written >= allowance and int(tokens[0, -1]) != tokenizer.eos_token_id
        return ModelReply(
            AssistantMessage(text, calls, finish="length" if is_cut else "stop"),
            Usage(size, written),
        )

    def _prompt(self, tokenizer: Any, request: ModelRequest) -> Any:
        history = ChatHistory(self._endpoint.origin, dict, profile=self.profile)
        messages: list[Json] = history.convert(request)
        if request.system_prompt:
            messages.insert(0, {"role": "system", "content": request.system_prompt})
        tools = [declare(tool) for tool in request.tools]
        # A template that uses another call syntax gets our instructions, which we can parse.
        if local_prompt.CALL_TAG in str(tokenizer.chat_template):
            messages = local_prompt.for_tool_template(messages)
        else:
            messages, tools = local_prompt.for_plain_template(messages, tools), []
        return tokenizer.apply_chat_template(
            messages,
            tools=tools or None,
            add_generation_prompt=True,
            return_dict=True,
            return_tensors="pt",
        )

    def _translate(self, error: Exception) -> ProviderError:
        if isinstance(error, ProviderError):
            return error
        message = f"cannot run {self._endpoint.model}: {type(error).__name__}: {error}"
        return ProviderError(
            redact(message, self._endpoint.secrets), provider="local", kind="rejected"
        )
