"""One claim's worth of work, in a task of its own: a run, then any that queued text calls for."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile

from andy_engine.events.result import SimpleAgentResult
from andy_engine.journal.messages import UserMessage
from andy_engine.journal.stop_reason import StopReason
from andy_engine.runtime.lifecycle import Reader, run_to_end
from andy_engine.runtime.options import RunOptions
from andy_engine.runtime.run import Run
from andy_engine.sessions.claim import Claim
from andy_engine.sessions.loaded import LoadedSession, Opening
from andy_engine.stores.errors import SessionBusyError, StoreError
from andy_tools.support.logs import log_failure

Job = Callable[["ClaimedWork"], Awaitable[Opening | None]]
"""Called with the session claimed. It returns the run to drive, if there is one."""
NEVER_BEGAN = "The run was cancelled before its message was stored."


class ClaimedWork:
    def __init__(
        self, loaded: LoadedSession, claim: Claim, job: Job, reader: Reader | None
    ) -> None:
        self.loaded = loaded
        self.claim = claim
        self.run: Run | None = None
        self._first: SimpleAgentResult | None = None
        self.error: Exception | None = None
        self._has_begun = asyncio.Event()
        self._has_outcome = asyncio.Event()
        self._is_durable = False
        self._is_interrupted = False
        self._is_stoppable = False
        self.task = asyncio.create_task(self._work(job, reader))
        self.task.add_done_callback(self._end)

    async def begun(self) -> None:
        """Returns once the run's first entries are durable."""
        await self._has_begun.wait()
        if not self._is_durable:
            raise self.error or RuntimeError(NEVER_BEGAN)

    async def outcome(self) -> SimpleAgentResult | None:
        await self._has_outcome.wait()
        if self._first is None and self.error is not None:
            raise self.error
        return self._first

    def interrupt(self) -> None:
        """Stop the run, once its opening is stored. Work that is no run is short, and is let be."""
        if self._is_stoppable and not self._is_interrupted:
            self.task.cancel()
        self._is_interrupted = True

    def leave(self) -> None:
        """Stop, and leave the run to be resumed."""
        self.claim.writer.is_closing = True
        self.interrupt()

    def allow_interrupt(self) -> None:
        self._is_stoppable = True
        if self._is_interrupted:
            raise asyncio.CancelledError

    async def load(self) -> LoadedSession:
        await self.loaded.catch_up(self.claim)
        return self.loaded

    async def give_up_run(self, reason: StopReason = StopReason.CANCELLED) -> None:
        """It needs no agent, so it works even if this process could not build the session's."""
        await self.loaded.catch_up(self.claim, needs_agent=False)
        self.loaded.abandon_unfinished(reason)

    async def new_run(
        self,
        message: UserMessage | None,
        options: RunOptions,
        streamed: bool,
        *,
        is_staged: bool = False,
        agent: str | None = None,
    ) -> Opening:
        """Text that was queued for an earlier run, and never taken, goes first."""
        has_mail = self.claim.flags.has_mail or message is None
        mail = await self.claim.mail() if has_mail else []
        chosen = (
            agent if message is not None else next((m.agent for m in mail[::-1] if m.agent), None)
        )
        if chosen is not None:
            await self.loaded.catch_up(self.claim, needs_agent=False)
            if self.loaded.status != "interrupted":
                self.loaded.configure(chosen, {})
        loaded = await self.load()
        if is_staged and loaded.status == "interrupted":  # another message got in first
            raise SessionBusyError

        def messages() -> Sequence[UserMessage]:
            return [*map(UserMessage, self.claim.deliver(mail)), *filter(None, [message])]

        return loaded.new_run(options, messages, streamed, is_staged=is_staged)

    def _end(self, _: object) -> None:
        self.claim.is_wanted = False
        self._has_begun.set()
        self._has_outcome.set()

    async def _work(self, job: Job, reader: Reader | None) -> None:
        try:
            await self.claim.acquire(self.interrupt)
            opening = await job(self)
            while opening is not None:
                await self._run(opening, reader)
                self._has_outcome.set()
                if self._is_interrupted or not self.claim.is_held:
                    return
                again = opening[0].options._replace(deps=None, secrets=())
                opening, reader = await self.new_run(None, again, True), None
                if self._is_interrupted:  # the text stays queued
                    return
            await self.claim.writer.commit()
        except Exception as error:
            if self._has_outcome.is_set():
                log_failure("queued_run_failed", error)
            self.error = error
        finally:
            self._is_stoppable = False
            try:
                with suppress(StoreError):  # what a cancelled job had finished
                    await self.claim.writer.commit()
            finally:
                await self.claim.release()
            self.loaded.keep_snapshot()

    async def _run(self, opening: Opening, reader: Reader | None) -> None:
        run, record_opening = opening
        self.run = run

        async def begin() -> None:
            record_opening()
            if not run.streamed and _asks_at_once(run):
                self.claim.writer.commit_soon()  # with the first turn
                return self.allow_interrupt()
            try:
                await self.claim.writer.commit()
                self._is_durable = True
            except StoreError as error:
                self.error = error
                raise
            finally:
                self._has_begun.set()
            self.allow_interrupt()

        stop_sharing = self.loaded.share_deltas(run)
        try:
            await run_to_end(run, begin, self._finish, self._take_mail, reader)
        finally:
            stop_sharing()

    async def _take_mail(self) -> list[str]:
        if not self.claim.flags.has_mail:
            return []
        mail = await self.claim.mail()
        # Text for another definition waits for a run of its own.
        own = takewhile(lambda each: each.agent in (None, self.loaded.agent), mail)
        return self.claim.deliver(list(own))

    async def _finish(self, result: SimpleAgentResult) -> SimpleAgentResult:
        self._is_stoppable = False
        try:
            await self.claim.commit_last()
            await self.claim.take_charges(self.loaded.conversation)
            await self.claim.writer.commit()
        except StoreError as error:
            result = replace(
                result, stop_reason=StopReason.ERROR, error=error, output=None, pending=()
            )
        self._first = self._first or result
        if result.stop_reason in (StopReason.AWAITING_INPUT, StopReason.ERROR):
            self.loaded.keep_snapshot()
            self.loaded.forget()
        await self.claim.release(unless_mail=result.success and not self._is_interrupted)
        return result


def _asks_at_once(run: Run) -> bool:
    """No code of the host's runs between a new run's opening and its first request."""
    options = run.setup.options
    has_scope = options["run_scope"] is not None or callable(options["system_prompt"])
    return run.state.turns == 0 and not (has_scope or run.setup.hooks.before_model)
