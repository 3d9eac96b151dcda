"""A service that is run from its description."""

import base64
import mimetypes
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import aiohttp
from pydantic_core import from_json, to_json
from yarl import URL

from andy_engine.media import description
from andy_engine.media.download import download
from andy_engine.media.jobs import MAX_BYTES, File, JobFailedError, MediaError, MediaResult, Pending
from andy_tools.builtin.fetching import Response, send
from andy_tools.support.text import looks_secret, one_line, redact

_HOLE = re.compile(r"(\$?)\{(\w+)\}")


class Described:
    def __init__(self, file: Path, environment: Mapping[str, str]) -> None:
        self._spec = spec = description.read(file)
        self._environment = environment
        self.description, self.inputs = spec.description, spec.inputs
        self.gives_text = spec.result.text is not None

    async def start(self, inputs: Mapping[str, Any]) -> MediaResult | Pending:
        response = await self._send(start := self._spec.start, "POST", inputs)
        if start.id is None:
            return await self._result(response)
        return Pending(str(self._required(response, start.id)))

    async def poll(self, job: str) -> MediaResult | Pending:
        poll = self._spec.poll
        assert poll is not None
        response = await self._send(poll, "GET", {"id": job})
        # A flag such as "done" is often left out until it is true.
        is_flag = any(isinstance(value, bool) for value in poll.done)
        status = str(
            bool(_at(response, poll.status)) if is_flag else self._required(response, poll.status)
        )
        is_done = status.lower() in (str(value).lower() for value in poll.done)
        has_failed = status.lower() in (str(value).lower() for value in poll.failed)
        if has_failed or (is_flag and _at(response, poll.error)):
            raise JobFailedError(
                f"it failed: {self._safe(str(_at(response, poll.error) or status))}"
            )
        if is_done:
            if (last := self._spec.result.request) is not None:
                response = await self._send(last, "GET", {"id": job})
            return await self._result(response)
        percent = _at(response, poll.progress)
        return Pending(
            job,
            "pending" if is_flag else self._safe(status),
            min(percent / 100, 1) if isinstance(percent, int | float) else None,
        )

    async def cancel(self, job: str) -> None:
        if self._spec.cancel is not None:
            await self._send(self._spec.cancel, "POST", {"id": job})

    async def _send(
        self, request: description.Request, method: str, values: Mapping[str, Any]
    ) -> Response:
        try:
            variables = self._spec.variables(self._environment)
            url = self._url(request, values, variables)
            headers = _filled(self._spec.headers, {}, variables)
            body = (
                None if request.body is None else to_json(_filled(request.body, values, variables))
            )
            headers = {"Content-Type": "application/json", **headers} if body else headers
            response = await send(
                (request.method or method).upper(), url, headers, body, max_bytes=MAX_BYTES
            )
        except ValueError as problem:
            raise MediaError(self._safe(str(problem))) from None
        except (aiohttp.ClientError, OSError) as error:
            is_unsent = isinstance(error, aiohttp.ClientConnectorError)
            raise MediaError(
                f"the connection failed ({type(error).__name__})",
                outcome_unknown=not is_unsent,
                _may_pass=True,
            ) from None
        if response.status >= 300 or response.is_cut:
            raise MediaError(
                f"the service answered {response.status}: {self._safe(response.text)}",
                outcome_unknown=response.status >= 500 or response.is_cut,
                _may_pass=response.status >= 500 or response.status in (408, 429),
            )
        return response

    def _url(
        self, request: description.Request, values: Mapping[str, Any], variables: Mapping[str, str]
    ) -> URL:
        if request.url == description.ADDRESS:
            start = self._url(self._spec.start, {}, variables)
            if (url := start.join(URL(values["id"]))).origin() != start.origin():
                raise ValueError("the job's address is not on the service's own origin")
            return url
        # A job's id may be a path. No value may climb out of the one that is given.
        safe = "" if request is self._spec.start else "/"
        parts = {
            name: quote(str(v), safe=safe).replace("..", "%2E%2E") for name, v in values.items()
        }
        url = URL(_filled(request.url, parts, variables), encoded=True)
        if url.scheme not in ("http", "https") or not url.host:
            raise ValueError(f"{request.url} must start with http:// or https:// once filled in")
        return url

    async def _result(self, response: Response) -> MediaResult:
        where = self._spec.result
        if where.text is not None:
            return MediaResult(text=str(self._required(response, where.text)))
        if where.url is not None:
            headers = _filled(self._spec.headers, {}, self._spec.variables(self._environment))
            return MediaResult(
                await download(str(self._required(response, where.url)), response.url, headers)
            )
        data = b"" if response.content_type == "application/json" else response.body
        if where.base64 is not None:
            encoded = "".join(
                str(self._required(response, where.base64)).rpartition(",")[2].split()
            )
            try:
                data = base64.b64decode(encoded, validate=True)
            except ValueError:
                raise MediaError(f"{where.base64} is not base64", outcome_unknown=True) from None
        if not data:
            raise MediaError(
                f"the reply holds no file: {self._safe(response.text)}", outcome_unknown=True
            )
        return MediaResult(data)

    def _required(self, response: Response, path: str) -> object:
        if (found := _at(response, path)) is None:
            raise MediaError(
                f"the reply has no {path}: {self._safe(response.text)}", outcome_unknown=True
            )
        return found

    def _safe(self, text: str) -> str:
        with suppress(ValueError):
            variables = self._spec.variables(self._environment)
            hidden = (v for name, v in variables.items() if looks_secret(name, v) or "://" not in v)
            text = redact(text, hidden)
        return one_line(text, 300)


def _at(response: Response, path: str | None) -> Any:
    """The value at a path such as `data.files.0.url`, or None."""
    try:
        found = from_json(response.body)
        for step in (path or "").split("."):
            found = found[int(step) if isinstance(found, list) else step]
    except (ValueError, LookupError, TypeError):
        return None
    return found


def _filled(template: Any, values: Mapping[str, Any], variables: Mapping[str, str]) -> Any:
    """In one pass, so that an input cannot name a variable. A field with no value is left out."""
    if isinstance(template, dict):
        fields = {key: _filled(item, values, variables) for key, item in template.items()}
        return {
            key: value
            for key, value in fields.items()
            if value is not None or template[key] is None
        }
    if isinstance(template, list):
        return [_filled(item, values, variables) for item in template]
    if not isinstance(template, str):
        return template

    def value(hole: re.Match[str]) -> Any:
        if not isinstance(found := (variables if hole[1] else values).get(hole[2]), File):
            return found
        kind = mimetypes.guess_type(found.name)[0] or "application/octet-stream"
        return f"data:{kind};base64,{base64.b64encode(found.data).decode()}"

    if whole := _HOLE.fullmatch(template):
        return value(whole)
    return _HOLE.sub(lambda hole: "" if (found := value(hole)) is None else str(found), template)
