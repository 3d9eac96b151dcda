"""Record a run's model traffic once, then replay it offline and strictly."""

import asyncio
import json
import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from andy_engine.llm.errors import ErrorKind, ProviderError
from andy_engine.llm.provider import DeltaSink, LlmProvider, ModelProfile, ModelReply, ModelRequest
from andy_engine.llm.wire.chat_history import ChatHistory, declare
from andy_engine.testing import first_version
from andy_engine.testing.scripted import ScriptedProvider, ScriptError, hang
from andy_tools.support.text import clean, map_strings, one_line
from andy_tools.support.text_files import decode_file

# When a reminder or an excerpt says that something was said.
_WHEN = re.compile(r"(?m)(?<=^On )[\d-]{10}(?= UTC:$)|(?<=, )[\d-]{10} [\d:]{5}(?= UTC[,\]])")


@dataclass(frozen=True)
class _Header:
    format: Literal["andy.recording"]
    version: Literal[1, 2]
    profile: ModelProfile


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
    outcome: ModelReply | _Failure | None
    """None if the request was cut short."""


class RecordingProvider:
    """Passes requests to `provider`, and records each with its outcome for `ReplayProvider`.

    The file at `path` is overwritten. Keys and headers never reach it. `varying` lists text that
    will differ on replay, such as a temporary folder. The current folder always counts as such.
    """

    def __init__(
        self, provider: LlmProvider, path: str | PathLike[str], *, varying: Iterable[object] = ()
    ) -> None:
        self.profile = provider.profile
        self._provider = provider
        self._path = Path(path).absolute()
        self._placeholders = _placeholders(varying)
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.write_text("")
        self._append(_Header("andy.recording", 2, self.profile))

    async def complete(self, request: ModelRequest, deltas: DeltaSink | None = None) -> ModelReply:
        """Pass the request on, and record its reply, its failure or its cancellation."""
        try:
            reply = await self._provider.complete(request, deltas)
        except ProviderError as e:
            failure = _Failure(e.message, e.provider, e.status, e.retry_after, e.kind, e.details)
            self._append(_Exchange(_described(request), failure))
            raise
        except asyncio.CancelledError:
            self._append(_Exchange(_described(request), None))
            raise
        self._append(_Exchange(_described(request), reply))
        return reply

    async def aclose(self) -> None:
        """Close the provider that is being recorded."""
        await self._provider.aclose()

    def _append(self, line: _Header | _Exchange) -> None:
        with self._path.open("a") as file:
            print(json.dumps(_replaced(to_jsonable_python(line), self._placeholders)), file=file)


class ReplayProvider(ScriptedProvider):
    """Answers from a recording, offline, and fails on the first request that differs from it.

    `varying` gives today's values for what the `RecordingProvider` listed, in the same order.
    Raises ValueError if `path` is not a recording that this version can read.
    """

    def __init__(self, path: str | PathLike[str], *, varying: Iterable[object] = ()) -> None:
        self._placeholders = _placeholders(varying)
        filled = [(placeholder, text) for text, placeholder in self._placeholders]
        try:
            first, *rest = decode_file(Path(path).read_bytes()).strip().splitlines()
            header = TypeAdapter(_Header).validate_json(first)
            lines = _replaced([json.loads(line) for line in rest], filled)
            exchanges = TypeAdapter(list[_Exchange]).validate_python(lines)
        except ValueError as error:
            raise ValueError(
                f"{path} is not a recording of version 1 or 2 ({one_line(str(error), 200)}). "
                "Record it again, or upgrade andy-engine if it is newer."
            ) from None
        self._is_first_version = header.version == 1
        self._summaries = deque[_Exchange]()
        if self._is_first_version:  # checkpoints now fall elsewhere, and their summaries with them
            self._summaries += (e for e in exchanges if first_version.is_summary(e.request))
            exchanges = [e for e in exchanges if not first_version.is_summary(e.request)]
        super().__init__(partial(self._replay, exchange) for exchange in exchanges)
        self.profile = header.profile

    async def complete(self, request: ModelRequest, deltas: DeltaSink | None = None) -> ModelReply:
        """Answer as the model did. Raises ScriptError if the request is not the recorded one."""
        if not (self._is_first_version and request.purpose == "summary"):
            return await super().complete(request, deltas)
        if not self._summaries:
            raise ProviderError("the recording has no further summary", kind="rejected")
        return await self._replay(self._summaries.popleft(), request)

    async def _replay(self, exchange: _Exchange, request: ModelRequest) -> ModelReply:
        both = _replaced([exchange.request, _described(request)], self._placeholders)
        recorded, sent = map_strings(both, partial(_WHEN.sub, "<when>"))
        if self._is_first_version:
            recorded, sent = first_version.comparable(recorded, sent)
        for difference in _differences(recorded, sent, ""):
            raise ScriptError(
                f"Request {len(self.requests)} differs from the recording at {difference}"
            )
        if isinstance(exchange.outcome, _Failure):
            raise ProviderError(**vars(exchange.outcome))
        return exchange.outcome or await hang(request)


def _placeholders(varying: Iterable[object]) -> list[tuple[str, str]]:
    texts = [*map(str, varying), str(Path.cwd())]
    return [(text, f"<varying {number}>") for number, text in enumerate(texts) if len(text) > 1]


def _replaced(data: Any, pairs: list[tuple[str, str]]) -> Any:
    def replace(text: str) -> str:
        for old, new in pairs:
            text = text.replace(old, new)
        return clean(text)

    return map_strings(data, replace)


def _described(request: ModelRequest) -> dict[str, Any]:
    rare = {"tool_choice": request.tool_choice, "provider_tools": request.provider_tools}
    return {
        **{name: to_jsonable_python(value) for name, value in rare.items() if value},
        "system_prompt": request.system_prompt,
        "tools": to_jsonable_python([declare(tool)["function"] for tool in request.tools]),
        "messages": ChatHistory("recording", dict).convert(request),
        "extra_body": to_jsonable_python(request.extra_body),
    }


def _differences(recorded: Any, sent: Any, place: str) -> Iterator[str]:
    if isinstance(recorded, list) and isinstance(sent, list):
        recorded, sent = dict(enumerate(recorded)), dict(enumerate(sent))
    if isinstance(recorded, dict) and isinstance(sent, dict):
        for key in recorded | sent:
            yield from _differences(recorded.get(key), sent.get(key), f"{place}/{key}")
    elif recorded != sent:
        was, now = (one_line(json.dumps(value), 300) for value in (recorded, sent))
        yield f"{place}: recorded {was}, sent {now}"
