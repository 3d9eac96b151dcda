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
    """Runs the media verbs, such as `generate_image`, that the `media` setting configures."""

    def __init__(
        self, verbs: Mapping[str, MediaSettings], *, environment: Mapping[str, str], clock: Clock
    ) -> None:
        self._verbs = {
            name: Verb(name, _backend(name, given, environment), given, clock)
            for name, given in verbs.items()
        }

    @cached_property
    def tools(self) -> list[Tool]:
        """A tool for each configured verb."""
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
        """Submit one job, wait for it, and return its result.

        Args:
            verb: A key of the `media` setting.
            budget: A budget to charge for the job.
            on_progress: Called after each poll with the job's status, and the share that is done
                or None.
            inputs: The verb's inputs, such as `prompt`. For a file, pass its path.

        Raises:
            ValueError: There is no such verb, or an input is wrong.
            MediaError: The job failed or timed out, or the budget does not cover it.
        """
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
