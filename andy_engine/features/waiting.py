"""`wait`: the model sleeps on a timer, with nothing in memory, rather than poll."""

from collections.abc import Sequence
from datetime import timedelta
from functools import cache
from typing import Annotated

from pydantic import Field

from andy_engine.runtime.hooks import Feature
from andy_tools.results import Deferred
from andy_tools.tool import Tool

MAX_SECONDS = 31 * 86_400


async def wait(seconds: Annotated[float, Field(gt=0, le=MAX_SECONDS)]) -> Deferred:
    """Sleep, at no cost, and then go on. Use it rather than check something again and again."""
    return Deferred(until=timedelta(seconds=seconds), result=f"{seconds:g} seconds have passed.")


class _Waiting(Feature):
    tool_names = ("wait",)

    @cache  # noqa: B019 (there is one instance)
    def tools(self) -> Sequence[Tool]:
        return [Tool(wait, effect="idempotent", polling=True)]


WAITING = _Waiting()
