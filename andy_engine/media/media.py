"""`Media`: the configured verbs, from code and as tools."""

import asyncio
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from andy_engine.media.described import Described
from andy_engine.media.hosted import Hosted
from andy_engine.media.jobs import Backend, MediaResult
from andy_engine.media.running import OnProgress, Verb
from andy_engine.media.settings import MediaSettings
from andy_engine.media.tools import read_input, schema_of, tool_of
from andy_engine.runtime.budget import Budget
from andy_tools.arguments import schema_validator
from andy_tools.support.clock import Clock
from andy_tools.support.text import did_you_mean
from andy_tools.tool import Tool


class Media:
    def __init__(
        self, verbs: Mapping[str, MediaSettings], *, environment: Mapping[str, str], clock: Clock
    ) -> None:
        self._verbs = {
            name: Verb(name, _backend(name, given, environment), given, clock)
            for name, given in verbs.items()
        }

    @cached_property
    def tools(self) -> list[Tool]:
        return [tool_of(verb) for verb in self._verbs.values()]

    async def run(
        self,
        verb: str,
        /,
        *,
        budget: Budget | None = None,
        on_progress: OnProgress | None = None,
        **inputs: Any,
    ) -> MediaResult:
        """A file input is a path. Raises MediaError if the job fails."""
        if (chosen := self._verbs.get(verb)) is None:
            raise ValueError(
                f"The `media` setting has no {verb!r}.{did_you_mean(verb, self._verbs)}"
            )
        given = {
            name: str(value) if isinstance(value, Path) else value for name, value in inputs.items()
        }
        given = schema_validator(schema_of(chosen, saves=False), frozenset())(given)
        for name in (name for name in given if chosen.backend.inputs[name].type == "file"):
            given[name] = await asyncio.to_thread(read_input, Path(given[name]))
        return await chosen.run(given, budget=budget, on_progress=on_progress)


def _backend(verb: str, settings: MediaSettings, environment: Mapping[str, str]) -> Backend:
    if settings.service is None:
        return Hosted(verb, settings, environment)
    return Described(settings.service, environment)
