"""The four verbs that litellm serves."""

import base64
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

from yarl import URL

from andy_engine.llm.config import ModelSettings
from andy_engine.llm.endpoint import Endpoint
from andy_engine.llm.errors import ProviderError
from andy_engine.llm.litellm_provider import LiteLLMProvider
from andy_engine.media.download import download
from andy_engine.media.jobs import Input, JobFailedError, MediaError, MediaResult, Pending
from andy_engine.media.settings import MediaSettings
from andy_tools.support.text import one_line, redact

_SIZE = Input(description="Such as 1024x1024.", required=False)
VERBS = {
    "generate_image": ("Make an image.", {"prompt": Input(), "size": _SIZE}),
    "generate_speech": ("Read text aloud.", {"text": Input(), "voice": Input(required=False)}),
    "generate_video": (
        "Make a video. It takes minutes.",
        {"prompt": Input(), "size": _SIZE, "seconds": Input("integer", required=False)},
    ),
    "transcribe_audio": ("Write down what a recording says.", {"audio": Input("file")}),
}


class Hosted:
    def __init__(self, verb: str, settings: MediaSettings, environment: Mapping[str, str]) -> None:
        if verb not in VERBS:
            raise ValueError(
                f"media.{verb} needs a `service`. A `model` serves: {', '.join(VERBS)}."
            )
        self.description, self.inputs = VERBS[verb]
        self.gives_text = verb == "transcribe_audio"
        self._verb, self._settings = verb, settings
        model = ModelSettings(
            model=settings.model,
            provider="litellm",
            base_url=settings.base_url,
            api_key=settings.api_key,
        )
        self._provider = LiteLLMProvider(Endpoint(model, environment=environment))

    async def start(self, inputs: Mapping[str, Any]) -> MediaResult | Pending:
        with self._errors():
            litellm, route = await self._provider.route()
            given = {
                **self._settings.options,
                **inputs,
                **route,
                "max_retries": 0,
                "timeout": self._settings.timeout,
            }
            if self._verb == "generate_image":
                if not (reply := await litellm.aimage_generation(**given)).data:
                    raise MediaError("the reply holds no image", outcome_unknown=True)
                image = reply.data[0]
                data = base64.b64decode(image.b64_json or "") or await download(
                    image.url, URL(route.get("api_base", "")), {}
                )
                return MediaResult(data, cost=_cost(reply))
            if self._verb == "generate_speech":
                reply = await litellm.aspeech(
                    input=given.pop("text"), **{"voice": "alloy", **given}
                )
                return MediaResult(reply.content, cost=_cost(reply))
            if self._verb == "transcribe_audio":
                reply = await litellm.atranscription(file=tuple(given.pop("audio")), **given)
                return MediaResult(text=reply.text or "", cost=_cost(reply))
            given |= {"seconds": str(given["seconds"])} if "seconds" in given else {}
            reply = await litellm.avideo_generation(**given)
            return Pending(reply.id, cost=_cost(reply))

    async def poll(self, job: str) -> MediaResult | Pending:
        with self._errors():
            litellm, route = await self._provider.route()
            route.pop("model")
            video = await litellm.avideo_status(video_id=job, **route)
            if video.status in ("failed", "cancelled", "expired"):
                why = redact(str(video.error or video.status), filter(None, [route.get("api_key")]))
                raise JobFailedError(f"it failed: {one_line(why, 300)}")
            if video.status == "completed":
                return MediaResult(await litellm.avideo_content(video_id=job, **route))
            return Pending(
                job, video.status, None if video.progress is None else video.progress / 100
            )

    async def cancel(self, job: str) -> None:
        """litellm has no way to."""

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except MediaError:
            raise
        except Exception as error:
            cause = error if isinstance(error, ProviderError) else self._provider.translate(error)
            is_unsure = cause.may_be_billed or (cause.status or 0) >= 500 or cause.status == 408
            raise MediaError(
                cause.message, outcome_unknown=is_unsure, _may_pass=cause.kind == "transient"
            ) from None


def _cost(reply: object) -> Decimal | None:
    cost = getattr(reply, "_hidden_params", {}).get("response_cost")
    return Decimal(str(cost)) if cost else None
