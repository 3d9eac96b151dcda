"""Record a run's model traffic once, then replay it offline and strictly."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from andy_engine.llm.encoding import History, declare
from andy_engine.llm.errors import ErrorKind, ProviderError
from andy_engine.llm.provider import DeltaSink, LlmProvider, ModelProfile, ModelReply, ModelRequest
from andy_engine.testing.scripted import ScriptedProvider, ScriptError
from andy_tools.text import clean, decode_file, map_strings, one_line


@dataclass(frozen=True)
class _Failure:
    message: str
    provider: str
    status: int | None
    retry_after: float | None
    kind: ErrorKind
    details: str


@dataclass(frozen=True)
class _Exchange:
    request: dict[str, Any]
    outcome: ModelReply | _Failure


@dataclass(frozen=True)
class _Recording:
    format: Literal["andy.recording"]
    version: Literal[1]
    profile: ModelProfile
    exchanges: list[_Exchange]


class RecordingProvider:
    """Passes requests to `provider`, and rewrites the file at `path` after each.

    `varying` lists text that will differ on replay, such as a temporary folder. The current
    folder is always treated so. Keys and headers never reach the file.
    """

    def __init__(
        self, provider: LlmProvider, path: str | PathLike[str], *, varying: Iterable[object] = ()
    ) -> None:
        self.profile = provider.profile
        self._provider = provider
        self._path = Path(path)
        self._varying = _varying(varying)
        self._recording = _Recording("andy.recording", 1, self.profile, [])

    async def complete(self, request: ModelRequest, deltas: DeltaSink | None = None) -> ModelReply:
        try:
            reply = await self._provider.complete(request, deltas)
        except ProviderError as e:
            self._save(
                request, _Failure(e.message, e.provider, e.status, e.retry_after, e.kind, e.details)
            )
            raise
        self._save(request, reply)
        return reply

    async def aclose(self) -> None:
        await self._provider.aclose()

    def _save(self, request: ModelRequest, outcome: ModelReply | _Failure) -> None:
        self._recording.exchanges.append(_Exchange(_comparable(request, self._varying), outcome))
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.write_bytes(TypeAdapter(_Recording).dump_json(self._recording, indent=1))


class ReplayProvider(ScriptedProvider):
    """Answers from a recording, and fails on the first request that differs from it."""

    def __init__(self, path: str | PathLike[str], *, varying: Iterable[object] = ()) -> None:
        try:
            recording = TypeAdapter(_Recording).validate_json(decode_file(Path(path).read_bytes()))
        except ValidationError as error:
            problem = error.errors()[0]
            raise ValueError(
                f"{path} is not a version 1 recording ({'.'.join(map(str, problem['loc']))}: "
                f"{problem['msg']}). Record it again, or upgrade andy-engine if it is newer."
            ) from None
        self._varying = _varying(varying)
        super().__init__(partial(self._replay, exchange) for exchange in recording.exchanges)
        self.profile = recording.profile

    def _replay(self, exchange: _Exchange, request: ModelRequest) -> ModelReply:
        for difference in _differences(exchange.request, _comparable(request, self._varying), ""):
            raise ScriptError(
                f"Request {len(self.requests)} differs from the recording at {difference}"
            )
        if isinstance(exchange.outcome, _Failure):
            raise ProviderError(**vars(exchange.outcome))
        return exchange.outcome


def _varying(texts: Iterable[object]) -> list[str]:
    return [text for text in (*map(str, texts), str(Path.cwd())) if len(text) > 1]


def _comparable(request: ModelRequest, varying: list[str]) -> dict[str, Any]:
    def steady(text: str) -> str:
        for number, changing in enumerate(varying):
            text = text.replace(changing, f"<varying {number}>")
        return clean(text)

    described = {
        "system_prompt": request.system_prompt,
        "tools": [declare(tool)["function"] for tool in request.tools],
        "messages": History("recording", dict).convert(request.messages),
        "extra_body": request.extra_body,
    }
    comparable: dict[str, Any] = map_strings(to_jsonable_python(described), steady)
    return comparable


def _differences(recorded: Any, sent: Any, place: str) -> Iterator[str]:
    if isinstance(recorded, list) and isinstance(sent, list):
        recorded, sent = dict(enumerate(recorded)), dict(enumerate(sent))
    if isinstance(recorded, dict) and isinstance(sent, dict):
        for key in recorded | sent:
            yield from _differences(recorded.get(key), sent.get(key), f"{place}/{key}")
    elif recorded != sent:
        was, now = (one_line(json.dumps(value), 300) for value in (recorded, sent))
        yield f"{place}: recorded {was}, sent {now}"
