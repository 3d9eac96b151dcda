"""Seeing one job through: paid for once, submitted once, and watched until it ends."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from andy_engine.journal.usage import Usage
from andy_engine.media.jobs import Backend, JobFailedError, MediaError, MediaResult, Pending
from andy_engine.media.settings import MediaSettings
from andy_engine.runtime.budget import Budget
from andy_engine.runtime.charge import Charge
from andy_engine.runtime.ledger import BudgetExceededError
from andy_engine.runtime.run import current_run
from andy_tools.support.clock import Clock, Timeout
from andy_tools.support.frozen import frozen

_MAX_FAILED_POLLS = 5
_CANCEL_SECONDS = 0.4  # a cancelled tool is left behind after 0.5

OnProgress = Callable[[str, float | None], object]


@frozen
class Verb:
    name: str
    backend: Backend
    settings: MediaSettings
    clock: Clock

    async def run(
        self,
        inputs: Mapping[str, Any],
        *,
        budget: Budget | None = None,
        on_progress: OnProgress | None = None,
        job: str | None = None,
        remember: Callable[[str], Awaitable[None]] | None = None,
        keeps_job: Callable[[], bool] = lambda: False,
    ) -> MediaResult:
        """With `job`, one that was submitted before is watched instead."""
        try:
            with Timeout(self.clock, self.settings.timeout):
                state = await self._submit(inputs, budget) if job is None else Pending(job)
                if isinstance(state, MediaResult):
                    return state
                job = state.job
                if remember is not None:
                    await remember(job)
                return replace(await self._watch(job, on_progress), cost=state.cost)
        except (Exception, asyncio.CancelledError) as ending:
            is_open = job is not None and not isinstance(ending, JobFailedError)
            if job is not None and is_open and not keeps_job():
                with suppress(MediaError, TimeoutError):
                    await asyncio.wait_for(self.backend.cancel(job), _CANCEL_SECONDS)
            if isinstance(ending, TimeoutError):
                cause, is_unknown = f"it did not end within {self.settings.timeout:g} s", True
            elif isinstance(ending, MediaError):
                cause, is_unknown = str(ending).removesuffix("."), is_open or ending.outcome_unknown
            else:
                raise
        which = f"{self.name} (job {job[:200]})" if job else self.name
        raise MediaError(f"{which}: {cause}.", outcome_unknown=is_unknown)

    async def _submit(
        self, inputs: Mapping[str, Any], budget: Budget | None
    ) -> MediaResult | Pending:
        charge = Charge(current_run(), "media", budget)
        is_capped = any(ledger.cap.cost is not None for ledger in charge.ledgers)
        if self.settings.cost is None and is_capped:
            raise MediaError(f"max_cost cannot be enforced until media.{self.name}.cost is set")
        worst, used = Usage(cost=self.settings.cost, estimated=True), None
        try:
            await charge.reserve(self.settings.model or self.name, worst)
            used = worst
            state = await self.backend.start(inputs)
            used = Usage(cost=state.cost if self.settings.cost is None else self.settings.cost)
            return (
                state._replace(cost=used.cost)
                if isinstance(state, Pending)
                else replace(state, cost=used.cost)
            )
        except BudgetExceededError:
            raise MediaError("the budget does not cover it") from None
        except MediaError as error:
            used = worst if error.outcome_unknown else None
            raise
        finally:
            charge.settle(used)

    async def _watch(self, job: str, on_progress: OnProgress | None) -> MediaResult:
        failures = 0
        while True:
            await self.clock.sleep(self.settings.poll_interval * 2**failures)
            try:
                state, failures = await self.backend.poll(job), 0
            except MediaError as error:
                if not error._may_pass or (failures := failures + 1) >= _MAX_FAILED_POLLS:
                    raise
                continue
            if isinstance(state, MediaResult):
                return state
            if on_progress is not None:
                on_progress(state.status, state.fraction)
