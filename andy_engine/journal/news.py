"""What a session still expects from outside, and what has come that the model has yet to hear."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from andy_engine.journal.entries import Arrived, Entry, JobStarted, innermost
from andy_engine.journal.messages import ToolCall, UserMessage
from andy_engine.journal.requests import PendingRequest
from andy_tools.arguments import parse

_MAX_EXPECTED = 1000


class News(NamedTuple):
    """The jobs and arrivals of a whole tree's journal. It is a value, so a copy costs nothing."""

    jobs: Mapping[str, JobStarted] = {}
    expected: Mapping[str, ToolCall | None] = {}
    """Calls whose result may yet come: jobs, and those whose outcome is unknown."""
    silenced: frozenset[str] = frozenset()
    """Those of them whose result will start no run."""
    unheard: Mapping[str, Arrived] = {}
    fresh: frozenset[str] = frozenset()
    """Calls whose result has come since a run last resumed."""
    wakes: int = 0
    """Runs since the user's last message."""

    @property
    def next_due(self) -> float | None:
        """When the next job or timer is due. Infinite if there are only jobs with no timeout."""
        times = (math.inf if job.due is None else job.due for job in self.jobs.values())
        return min(times, default=None)

    @property
    def due_messages(self) -> dict[str, UserMessage]:
        """The scheduled messages that are due and that the model has yet to hear, by id."""
        return {id: a.message for id, a in self.unheard.items() if a.message.kind == "user"}

    def result_for(self, key: str) -> Arrived | None:
        return next((each for each in self.unheard.values() if key_of(each) == key), None)

    def after(self, entry: Entry, calls: Mapping[str, ToolCall] = {}) -> "News":
        inner = innermost(entry)
        if inner.kind == "job_started":
            jobs = {**self.jobs, inner.call.key: inner}
            return self._replace(jobs=jobs).expecting(inner.call.key, inner.call)
        if inner.kind == "tool" and inner.result.outcome_unknown:
            return self.expecting(inner.call_key, calls.get(inner.call_key))
        if inner.kind == "run_resumed" and self.fresh:
            return self._replace(fresh=frozenset())
        if entry.kind == "arrived":
            return self._with(entry)
        if entry.kind == "heard":
            return self._without(entry.id)
        if entry.kind == "user" and self.wakes:
            return self._replace(wakes=0)
        if entry.kind == "woken":  # if this run stops short, the same news must not start another
            return self._quiet()._replace(wakes=self.wakes + 1)
        if entry.kind == "hushed" and entry.ends_jobs:
            return self._quiet()._replace(jobs={}, silenced=frozenset(self.expected))
        return self._quiet() if entry.kind == "hushed" else self

    def expecting(self, key: str, call: ToolCall | None) -> "News":
        expected = {**self.expected, key: self.expected.get(key) or call}
        for old in [key for key in expected if key not in self.jobs][:-_MAX_EXPECTED]:
            del expected[old]
        return self._replace(expected=expected)

    def _with(self, arrived: Arrived) -> "News":
        key = key_of(arrived)
        arrived = replace(arrived, wakes=False) if key in self.silenced else arrived
        return self._replace(
            jobs={other: job for other, job in self.jobs.items() if other != key},
            unheard={**self.unheard, arrived.id: arrived},
            fresh=self.fresh if key is None else self.fresh | {key},
        )

    def _without(self, id: str) -> "News":
        unheard, expected = dict(self.unheard), dict(self.expected)
        if (heard := unheard.pop(id, None)) is None or heard.message.kind != "tool":
            return self._replace(unheard=unheard)
        if not heard.message.result.outcome_unknown:
            expected.pop(heard.message.call_key, None)
        jobs = {key: job for key, job in self.jobs.items() if key in expected}
        fresh = self.fresh - {heard.message.call_key}
        return self._replace(unheard=unheard, expected=expected, fresh=fresh, jobs=jobs)

    def _quiet(self) -> "News":
        quiet = {id: replace(each, wakes=False) for id, each in self.unheard.items()}
        return self._replace(unheard=quiet)


def key_of(arrived: Arrived) -> str | None:
    return arrived.message.call_key if arrived.message.kind == "tool" else None


def as_request(job: JobStarted) -> PendingRequest:
    return PendingRequest(
        id=job.call.key,
        call_key=job.call.key,
        type="result",
        tool=job.call.name,
        arguments=parse(job.call.arguments),
        text="It waits for a result." if job.at_due.outcome_unknown else "It waits for a time.",
        due=job.due,
    )
