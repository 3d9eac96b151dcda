"""One claim's worth of work, in a task of its own: a run, then any that queued text calls for."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from andy_engine.driver import Reader, execute
from andy_engine.journal.messages import UserMessage
from andy_engine.journal.stop_reason import StopReason
from andy_engine.result import SimpleAgentResult
from andy_engine.run import Asked
from andy_engine.sessions.claim import Claim
from andy_engine.sessions.workspace import Opening, Workspace
from andy_engine.stores.errors import StoreError
from andy_tools.calls import MaybeAwaitable, resolved
from andy_tools.logs import log_failure

Job = Callable[["Shift"], MaybeAwaitable[Opening | None]]
"""Called with the session claimed and loaded. It returns the run to drive, if there is one."""


class Shift:
    def __init__(
        self,
        workspace: Workspace,
        claim: Claim,
        job: Job,
        reader: Reader | None,
        options: Mapping[str, Any],
    ) -> None:
        self.workspace = workspace
        self.claim = claim
        self._reader = reader
        self._asked = Asked()
        self._first: SimpleAgentResult | None = None
        self._error: Exception | None = None
        self._has_begun = asyncio.Event()
        self._has_outcome = asyncio.Event()
        self._is_interrupted = self._is_durable = False
        self.task = asyncio.create_task(self._work(job, options))
        self.task.add_done_callback(self._end)

    async def begun(self) -> None:
        """Returns once the run's first entries are durable."""
        await self._has_begun.wait()
        if self._error is not None:
            raise self._error
        if not self._is_durable:
            raise StoreError("The run was cancelled before its message was stored.")

    async def outcome(self) -> SimpleAgentResult | None:
        await self._has_outcome.wait()
        if self._first is None and self._error is not None:
            raise self._error
        return self._first

    def interrupt(self) -> None:
        """Only once: a second cancellation would cut the final write short."""
        if not self._is_interrupted and self.claim.is_wanted:
            self._is_interrupted = True
            self.task.cancel()

    async def new_run(self, message: UserMessage | None, asked: Asked, streamed: bool) -> Opening:
        """Text that was queued for an earlier run, and never taken, goes first."""
        self._asked = asked
        mail = await self.claim.mail() if self.claim.flags.has_mail or message is None else []

        def messages() -> Sequence[UserMessage]:
            texts = self.claim.deliver(mail, len(mail))
            return [*map(UserMessage, texts), *filter(None, [message])]

        return self.workspace.new_run(asked, messages, streamed)

    def _end(self, _: object) -> None:
        self.claim.is_wanted = False
        self._has_begun.set()
        self._has_outcome.set()

    async def _work(self, job: Job, options: Mapping[str, Any]) -> None:
        try:
            await self.claim.acquire(self.interrupt)
            self.workspace.configure(None, options)
            await self.workspace.catch_up(self.claim)
            opening = await resolved(job(self))
            if opening is None:
                await self.claim.commit()
                await self.claim.release(unless_mail=not self.workspace.has_unfinished_run)
                self._has_outcome.set()
            while opening is not None or self.claim.is_held:
                run, begin = opening or await self.new_run(None, self._asked, True)
                self._asked = run.asked
                await self._drive((run, begin))
                opening, self._reader = None, None
                self._has_outcome.set()
        except Exception as error:
            if self._has_outcome.is_set():
                log_failure("queued_run_failed", error)
            self._error = error
        finally:
            self._is_interrupted = True
            await self.claim.release()

    async def _drive(self, opening: Opening) -> None:
        run, record_opening = opening

        async def begin() -> None:
            record_opening()
            try:
                await self.claim.commit()
                self._is_durable = True
            except StoreError as error:
                self._error = error
                raise
            finally:
                self._has_begun.set()

        await execute(run, begin, self._finish, self._take_mail, self._reader)

    async def _take_mail(self) -> list[str]:
        mail = await self.claim.mail() if self.claim.flags.has_mail else []
        return self.claim.deliver(mail, len(mail))

    async def _finish(self, result: SimpleAgentResult) -> SimpleAgentResult:
        was_interrupted, self._is_interrupted = self._is_interrupted, True
        try:
            await self.claim.commit()
        except StoreError as error:
            result = replace(
                result, stop_reason=StopReason.ERROR, error=error, output=None, pending=()
            )
        self._first = self._first or result
        if result.stop_reason in (StopReason.AWAITING_INPUT, StopReason.ERROR):
            self.workspace.forget()
        await self.claim.release(
            unless_mail=result.success and not was_interrupted and not self.claim.is_closing
        )
        self._is_interrupted = was_interrupted
        return result
