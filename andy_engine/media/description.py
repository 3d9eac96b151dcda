"""The JSON file that describes a service."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from andy_engine.media.jobs import Input
from andy_tools.support.jsonc import read_jsonc

PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")
ADDRESS = "{id}"
"""As a whole url: the job's id is its address, on the service's own origin."""
_VARIABLE = re.compile(r"\$\{(\w+)\}")


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, defer_build=True)


class Request(_Part):
    method: str | None = None
    url: str
    body: Any = None


class Start(Request):
    id: str | None = None


class Poll(Request):
    status: str
    done: list[bool | str]
    failed: list[bool | str] = []
    progress: str | None = None
    error: str | None = None


class Result(_Part):
    """Where in the last reply the result is. With none of these, the reply is the file."""

    request: Request | None = None
    """Made once the job is done. Its reply is then the last."""
    url: str | None = None
    base64: str | None = None
    text: str | None = None


class Description(_Part):
    version: Literal[1] = 1
    description: str
    headers: dict[str, str] = {}
    inputs: dict[str, Input]
    start: Start
    poll: Poll | None = None
    cancel: Request | None = None
    result: Result = Result.model_construct()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.poll is None) != (self.start.id is None):
            raise ValueError("start.id and poll go together")
        if taken := {"path", "context", "budget", "on_progress"} & self.inputs.keys():
            raise ValueError(f"an input cannot be called {min(taken)!r}")
        for request in filter(None, (self.start, self.poll, self.cancel, self.result.request)):
            known = self.inputs.keys() if request is self.start else {"id"}
            if unknown := set(PLACEHOLDER.findall(request.url + json.dumps(request.body))) - known:
                raise ValueError(f"{{{min(unknown)}}} is not one of: {', '.join(known)}")
            if request.url == ADDRESS and request is not self.start:
                continue
            if not re.match(r"(https?://[^/{}]+|\$\{\w+\})(/|$)", request.url):
                raise ValueError(
                    "a url starts with http:// or https://, and a host that is no input"
                )
        if self.result.request is not None and self.poll is None:
            raise ValueError("result.request needs poll")
        if re.search(r"[{/]", self.result.url or ""):
            raise ValueError(
                "result.url is a path into the reply. For an address, use result.request"
            )
        return self

    def variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        names = _VARIABLE.findall(self.model_dump_json())
        if missing := [name for name in names if not environment.get(name)]:
            raise ValueError(f"the environment variable {missing[0]} is not set")
        return {name: environment[name].strip() for name in names}


def read(file: Path) -> Description:
    try:
        return Description.model_validate(read_jsonc(file))
    except ValidationError as error:
        first = error.errors()[0]
        if first["loc"] == ("version",):
            raise ValueError(
                f"{file}, version: this release reads only version 1. "
                "If the file is for a newer release, upgrade andy-engine."
            ) from None
        place = "".join(f", {'.'.join(map(str, loc))}" for loc in [first["loc"]] if loc)
        raise ValueError(f"{file}{place}: {first['msg'].removeprefix('Value error, ')}.") from None
