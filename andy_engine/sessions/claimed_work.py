"""One claim's worth of work, in a task of its own: a run, then whatever else has come."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile

from andy_engine.context.reading import attachments_of
from andy_engine.delegation.team import end_tasks
from andy_engine.events.result import SimpleAgentResult
from andy_engine.journal.entries import Entry, Heard
from andy_engine.journal.messages import UserInput, UserMessage
from andy_engine.journal.stop_reason import StopReason
from andy_engine.runtime.admission import admit
from andy_engine.runtime.jobs import hear
from andy_engine.runtime.lifecycle import Reader, run_to_end
from andy_engine.runtime.options import RunOptions, Values
from andy_engine.runtime.run import Run
from andy_engine.sessions import waking
from andy_engine.sessions.claim import Claim
from andy_engine.sessions.loaded import LoadedSession, Opening
from andy_engine.stores.errors import SessionBusyError, StoreError
from andy_tools.support.clock import Clock
from andy_tools.support.logs import log_failure

Job = Callable[["ClaimedWork"], Awaitable[Opening | None]]
"""Called with the session claimed. It returns the run to drive, if there is one."""
NEVER_BEGAN = "The run was cancelled before its message was stored."


class ClaimedWork:
    def __init__(
        self,
        loaded: LoadedSession,
        claim: Claim,
        clock: Clock,
        job: Job,
        reader: Reader | None,
        earlier: "ClaimedWork | None",
    ) -> None:
        """It takes the claim over from `earlier`, which was only keeping it for children."""
        self.loaded, self.claim, self._clock = loaded, claim, clock
        self.run: Run | None = None
        self.values: Values = None if earlier is None else earlier.values
        self.error: Exception | None = None
        self.is_lingering = False
        """It has no run, and holds the claim for background children."""
        self.only_stages = False
        """Another process may be the one to run the session."""
        self._has_taken_over = earlier is not None
        self._first: SimpleAgentResult | None = None
        self._has_begun, self._has_outcome = asyncio.Event(), asyncio.Event()
        self._stir: asyncio.Future[None] | None = None
        self._is_durable = self._is_interrupted = self._is_stoppable = False
        self._is_relieved = self._is_spent = self._takes_mail = False
        claim.interrupt, claim.on_renewed = self.interrupt, self._wake
        if earlier is not None:
            earlier.relieve()
        self.task = asyncio.create_task(self._work(job, reader, earlier))
        self.task.add_done_callback(self._end)

    async def begun(self) -> bool:
        """Returns once the run's first entries are durable, or with False if its job had none."""
        await self._has_begun.wait()
        if not self._is_durable and (self.error or self._is_interrupted):
            raise self.error or RuntimeError(NEVER_BEGAN)
        return self._is_durable

    async def settled(self) -> None:
        """Returns once its own job is done, although the claim may go on to other work."""
        await self._has_outcome.wait()

    async def outcome(self) -> SimpleAgentResult | None:
        await self._has_outcome.wait()
        if self._first is None and self.error is not None:
            raise self.error
        return self._first

    def interrupt(self) -> None:
        """Stop the run, once its opening is stored. Work that is no run is short, and is let be."""
        if self._is_stoppable and not self._is_interrupted:
            self.task.cancel()
        self._is_interrupted, self.is_lingering = True, False
        self._wake()

    def relieve(self) -> None:
        self._is_relieved, self.is_lingering = True, False
        self._wake()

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
        """End the unfinished run. This works even if this process cannot build its agent."""
        await self.loaded.catch_up(self.claim, needs_agent=False)
        await end_tasks(self.loaded.workers)
        self.loaded.abandon_everything(reason)

    async def attend(self, values: Values) -> Opening | None:
        """The run, if any, that is called for by what has arrived or fallen due."""
        loaded, writer, self.values = await self.load(), self.claim.writer, values
        await writer.commit()
        waking.tend_children(loaded, writer.summary, values)
        await writer.commit()
        return waking.next_opening(loaded, writer.summary, values)

    async def new_run(
        self,
        message: UserMessage | None,
        options: RunOptions,
        streamed: bool,
        *,
        is_staged: bool = False,
        agent: str | None = None,
    ) -> Opening | None:
        """Prepare a run. Text that was queued for an earlier one, and never taken, goes first."""
        has_mail = self.claim.flags.has_mail or message is None
        mail = await self.claim.mail() if has_mail else []
        if message is None and not mail:
            return None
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

        def messages() -> Iterator[Entry]:
            loaded.commands.stopped.clear()
            for id, earlier in loaded.conversation.news.due_messages.items():
                yield from (Heard(id), earlier)
            yield from self.claim.deliver(mail)
            yield from filter(None, [message])

        opening = loaded.new_run(options, messages, streamed, is_staged=is_staged)
        await admit(opening[0], message)
        return opening

    def _end(self, _: object) -> None:
        self.claim.is_wanted &= self._is_relieved
        self._settle()

    def _settle(self) -> None:
        self._has_begun.set()
        self._has_outcome.set()

    def _wake(self) -> None:
        if self._stir is not None and not self._stir.done():
            self._stir.set_result(None)

    async def _work(self, job: Job, reader: Reader | None, earlier: "ClaimedWork | None") -> None:
        is_job_done = False
        try:
            await (self.claim.acquire() if earlier is None else asyncio.wait([earlier.task]))
            opening = await self._do(job)
            await (self._run(opening, reader) if opening else self.claim.writer.commit())
            is_job_done = True
            while opening := await self._next():
                await self._run(opening, None)
        except Exception as error:
            if is_job_done or self._has_outcome.is_set():
                log_failure("queued_run_failed", error)
            else:
                self.error = error
        finally:
            self._is_stoppable = self.is_lingering = False
            if not self._is_relieved:
                await self._let_go()

    async def _do(self, job: Job) -> Opening | None:
        try:
            return await job(self)
        except Exception as error:
            if not self.loaded.workers:
                raise
            self.error = error  # the children go on all the same
            return None

    async def _let_go(self) -> None:
        try:
            if self.claim.is_held:  # else anything unwritten is the next claim's
                await end_tasks(self.loaded.workers)
                with suppress(StoreError):  # what a cancelled job had finished
                    await self.claim.writer.commit()
        finally:
            await self.claim.release()
        self.loaded.keep_snapshot()

    async def _next(self) -> Opening | None:
        """The next run under this claim. Until there is one, it waits for background children."""
        while self.claim.is_held and not (self._is_interrupted or self._is_relieved):
            if not self.is_lingering:
                await self.claim.writer.commit()
            if self.only_stages and not self._has_taken_over:
                return None
            if self._has_work:
                self.is_lingering = False
                if (opening := await self._open()) and not self._is_interrupted:
                    self._settle()
                    return opening
            elif workers := self.loaded.workers:
                self.is_lingering, self._stir = True, asyncio.get_running_loop().create_future()
                self._settle()
                await asyncio.wait([*workers, self._stir], return_when=asyncio.FIRST_COMPLETED)
                self.is_lingering &= len(self.loaded.workers) == len(workers)
            elif self.is_lingering:
                self.is_lingering = False
            else:
                await self._release_unless_wanted()
        return None

    @property
    def _has_work(self) -> bool:
        summary, flags, now = self.claim.writer.summary, self.claim.flags, self._clock.now()
        if self._is_spent:
            return False
        return (
            flags.has_arrival(now)
            or (flags.has_mail and self._may_take_mail)
            or (summary.alarm is not None and summary.alarm <= now)
            or (self.only_stages and summary.run_status == "interrupted")
            or bool(summary.background and waking.idle_children(self.loaded, summary))
        )

    @property
    def _may_take_mail(self) -> bool:
        is_open = self._takes_mail or self._has_taken_over or bool(self.loaded.workers)
        return is_open and not self.claim.writer.summary.waits_for_person

    async def _open(self) -> Opening | None:
        if self.claim.flags.has_mail and self._may_take_mail:
            last = RunOptions(self.values) if self.run is None else self.run.options
            if opening := await self.new_run(
                None, last._replace(deps=None, secrets=(), tool_choice=None), True
            ):
                return opening
        opening = await self.attend(self.values)
        if opening is None:
            await self.claim.refresh_flags()
        return opening

    async def _release_unless_wanted(self) -> None:
        goes_on = not (self._is_spent or self._is_interrupted)
        await self.claim.release(
            unless_mail=goes_on and self._may_take_mail,
            unless_due=self._clock.now() if goes_on else None,
        )
        if not self.claim.is_held and self.claim.writer.summary.has_open_run:
            self.loaded.keep_snapshot()
            self.loaded.forget()

    async def _run(self, opening: Opening, reader: Reader | None) -> None:
        run, record_opening = opening
        self.run, self.values, self.only_stages = run, run.options.values, False

        async def begin() -> None:
            record_opening()
            run.state.accepts_input |= bool(run.conversation.news.unheard)
            if not run.streamed and _asks_at_once(run):
                self.claim.writer.commit_soon()  # with the first turn
                return self.allow_interrupt()
            try:
                await self.claim.writer.commit()
                self._is_durable = not self._has_outcome.is_set() or self._is_durable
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
        self._has_outcome.set()

    async def _take_mail(self) -> list[UserInput]:
        assert self.run is not None
        await self.claim.writer.look()
        if self.run.conversation.news.unheard:
            await hear(self.run)
        if not self.claim.flags.has_mail:
            return []
        mail = await self.claim.mail()
        # Text for another definition waits for a run of its own.
        own = takewhile(lambda each: each.agent in (None, self.loaded.agent), mail)
        return [[each.text, *attachments_of(each)] for each in self.claim.deliver(list(own))]

    async def _finish(self, result: SimpleAgentResult) -> SimpleAgentResult:
        assert self.run is not None
        self._is_stoppable, claim, news = False, self.claim, self.run.conversation.news
        self.loaded.note_latest(self.run)
        try:
            is_done = not (news.jobs or news.unheard or self.run.conversation.children)
            await (claim.commit_last() if is_done else claim.writer.commit())
            if claim.is_held:
                await claim.writer.look()
                await claim.writer.commit()
        except StoreError as error:
            result = replace(
                result, stop_reason=StopReason.ERROR, error=error, output=None, pending=()
            )
        if not self._has_outcome.is_set():
            self._first = result
        self._is_spent = result.stop_reason is StopReason.ERROR
        self._takes_mail = result.success or result.stop_reason is StopReason.AWAITING_INPUT
        if self._is_interrupted:
            await self._let_go()
        elif self.loaded.workers:
            self.is_lingering = not self._has_work
        elif not self._has_work:
            await self._release_unless_wanted()
        if self._is_spent and not claim.is_held:
            self.loaded.forget()
        return result


def _asks_at_once(run: Run) -> bool:
    """No code of the host's runs between a new run's opening and its first request."""
    options = run.setup.options
    has_scope = options["run_scope"] is not None or callable(options["system_prompt"])
    return run.state.turns == 0 and not (has_scope or run.setup.hooks.before_model)
