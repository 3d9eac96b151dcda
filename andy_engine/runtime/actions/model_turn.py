"""One turn: build the request, get a reply from the first provider that is up, journal it."""

import asyncio
import logging
import re
from dataclasses import replace
from functools import lru_cache
from operator import attrgetter

from andy_engine.context.view import without_images, without_reasoning
from andy_engine.journal.entries import (
    Entry,
    Filtered,
    ImagesWithheld,
    InputCut,
    ReasoningWithheld,
    TurnDropped,
    TurnStarted,
)
from andy_engine.journal.messages import AssistantMessage, Notice
from andy_engine.llm.errors import ProviderError, is_about_reasoning, stated_sizes
from andy_engine.llm.provider import ModelRequest
from andy_engine.llm.retry import RetryPolicy, with_retries
from andy_engine.policies.pressure import Fit
from andy_engine.policies.steps import DEFAULT_OUTPUT_TOKENS
from andy_engine.runtime.actions.attempt import Deltas, attempt, through_hooks
from andy_engine.runtime.actions.request_record import record_request
from andy_engine.runtime.charge import Charge
from andy_engine.runtime.run import Run
from andy_tools.calls import Refuse
from andy_tools.support.logs import log
from andy_tools.support.text import clean

_INPUT = attrgetter("system_prompt", "tools", "messages")
_turn_started = lru_cache(TurnStarted)  # one for each model, since a journal keeps every entry
_ABOUT_CHOICE = re.compile(r"tool.?choice|forced? (tool|function)", re.I)
_CUT_INPUT_FIX = "raise the server's context size, and set context_window to it"
_INTERRUPTED = Notice("interrupted", "The user interrupted your reply there. It is unfinished.")


async def ask_model(run: Run, fit: Fit) -> None:
    setup, options = run.setup, run.setup.options
    for feature in setup.features:
        if (work := feature.before_turn()) is not None:
            await run.commit()
            await work()
            fit = run.fit()
    choice = run.options.tool_choice
    drafted = ModelRequest(
        system_prompt=run.system_prompt,
        messages=fit.view.messages,
        tools=run.toolbox.declared,
        max_output_tokens=fit.output_tokens,
        extra_body=options["extra_body"],
        cache_key=run.cache_key,
        tool_choice=choice if choice != "auto" and run.state.reply is None else None,
        memo=run.conversation.memo,
    )
    request = await through_hooks(run, drafted) if setup.hooks.before_model else drafted
    if isinstance(request, Refuse):
        return run.record(Filtered(clean(request.reason), fit.view.unanswered))
    turn = _Turn(run, request, fit.weight if _has_same_input(request, drafted) else 0)
    try:
        reply = await turn.complete()
    except _OvertakenError:
        return run.record(TurnDropped())
    except asyncio.CancelledError:
        if _keeps_text(run) and not setup.hooks.after_model:  # no guard has passed it
            turn.keep_shown()
        raise
    except ProviderError as error:
        turn.discard_shown(error)
        if error.kind == "overflow":
            run.last_overflow = error
            return run.record(fit.overflowed(run.providers[0].profile.name, *stated_sizes(error)))
        if error.kind == "filtered":
            run.record(Filtered("", fit.view.unanswered))
        raise
    for hook in setup.hooks.after_model:
        change = await run.consult(hook, reply)
        if isinstance(change, Refuse):
            turn.discard_shown(None)
            return run.record(Filtered(clean(change.reason)))
        if not isinstance(change, AssistantMessage | None):
            raise TypeError("after_model must return an AssistantMessage, Refuse or None.")
        if change is not None and change.text != reply.text:
            turn.discard_shown(None)
        reply = change or reply
    turn.show_if_unseen(reply)
    run.record(run.conversation.calls.admit(reply, f"{run.id}-{run.state.turns}"))


def _keeps_text(run: Run) -> bool:
    return run.keeps_text or (run.parent is not None and _keeps_text(run.parent))


def _has_same_input(a: ModelRequest, b: ModelRequest) -> bool:
    return a is b or _INPUT(a) == _INPUT(b)


class _OvertakenError(Exception):
    pass


class _Turn:
    """The attempts of one turn."""

    def __init__(self, run: Run, request: ModelRequest, view_weight: int) -> None:
        self._run = run
        self._request = request
        self._view_weight = view_weight
        self._deltas = Deltas(run) if run.streamed else None
        self._recorded: ModelRequest | None = None
        sink = run.conversation.sink
        self._may_be_stale = sink is not None and run.state.accepts_input and not sink.has_mail

    async def complete(self) -> AssistantMessage:
        """A refused request is sent again without what may have caused that, one thing at a time.

        What was left out stays out, but only if the request then succeeds.
        """
        withheld: list[Entry] = []
        if self._request.tool_choice and not self._run.providers[0].profile.can_force_tools:
            self._request, notice = _asked_in_words(self._request)
            withheld, self._view_weight = [notice], 0
        while True:
            try:
                reply = await self._from_any_provider()
                break
            except ProviderError as error:
                if (remedy := _remedy(self._request, error, self._run)) is None:
                    raise
                self._announce_retry(error, 0)
                self._request, entry = remedy
                if entry is not None:
                    self._view_weight = 0
                    withheld.append(entry)
        for entry in withheld:
            self._run.record(entry)
        return reply

    def discard_shown(self, error: ProviderError | None) -> None:
        if self._deltas is not None and self._deltas.has_shown:
            self._deltas.discard(error, None)

    def keep_shown(self) -> None:
        if self._deltas is not None and (text := clean("".join(self._deltas.pieces))).strip():
            self._run.record(AssistantMessage(text, finish="interrupted"))
            self._run.record(_INTERRUPTED)

    def show_if_unseen(self, reply: AssistantMessage) -> None:
        """A stream shows the text even if a hook wrote it, or the provider cannot stream."""
        if self._deltas is not None and reply.text and not self._deltas.chars:
            self._deltas.text(reply.text)
        if self._deltas is not None and self._deltas.output is not None:
            self._deltas.output.finish(reply)

    async def _from_any_provider(self) -> AssistantMessage:
        run, setup = self._run, self._run.setup
        while True:
            try:
                return await with_retries(
                    self._attempt,
                    run.providers[0],
                    setup.options["retry"] or RetryPolicy(),
                    setup.clock,
                    run.time_left,
                    self._announce_retry,
                )
            except ProviderError as error:
                if error.kind not in ("transient", "quota") or len(run.providers) == 1:
                    raise
                self._announce_retry(error, 0)
                del run.providers[0]

    async def _attempt(self) -> AssistantMessage:
        run, provider = self._run, self._run.providers[0]
        gauge = run.conversation.gauges.by_model[provider.profile.name]
        reply = await attempt(
            Charge(run, run.name),
            provider,
            self._request,
            view_weight=self._view_weight,
            gauge=gauge,
            deltas=self._deltas,
            on_reserved=self._record,
            on_send=self._yield_to_mail if self._may_be_stale else None,
        )
        if window := gauge.suspected_window:
            model = provider.profile.name
            run.record(InputCut(model, window, run.configured_window))
            log(
                logging.WARNING, "server_cuts_input", model=model, window=window, fix=_CUT_INPUT_FIX
            )
        return reply

    def _record(self) -> None:
        run = self._run
        if self._recorded is None:
            run.record(_turn_started(run.providers[0].profile.name))
        if self._recorded is not self._request and run.conversation.root.sink is not None:
            record_request(run, self._request)
        self._recorded = self._request

    def _yield_to_mail(self) -> None:
        """One commit holds a round's last result and this turn, so only now is the queue known."""
        self._may_be_stale = False
        if (sink := self._run.conversation.sink) is not None and sink.has_mail:
            raise _OvertakenError

    def _announce_retry(self, error: ProviderError, seconds: float) -> None:
        run = self._run
        model = run.providers[0].profile.name
        log(logging.WARNING, "attempt_failed", model=model, status=error.status, retry_in=seconds)
        (self._deltas or Deltas(run)).discard(error, seconds)


def _remedy(
    request: ModelRequest, error: ProviderError, run: Run
) -> tuple[ModelRequest, Entry | None] | None:
    """A lesser request that may be accepted, and the entry that would make the change last."""
    messages = request.messages
    if request.tool_choice and error.kind == "rejected" and _ABOUT_CHOICE.search(error.details):
        return _asked_in_words(request)
    if is_about_reasoning(error) and (shorter := without_reasoning(messages)) != messages:
        return replace(request, messages=shorter), ReasoningWithheld()
    is_grown = run.setup.limits.grows_output and request.max_output_tokens > DEFAULT_OUTPUT_TOKENS
    if is_grown and error.kind in ("rejected", "quota", "overflow"):  # each server has its words
        run.output_ceiling = max(request.max_output_tokens // 2, DEFAULT_OUTPUT_TOKENS)
        return replace(request, max_output_tokens=run.output_ceiling), None
    # If the request is too large the older images go. Otherwise any may be at fault.
    keeps_latest = error.status == 413 and without_images(messages, True) != messages
    if _may_be_about_images(error) and (bare := without_images(messages, keeps_latest)) != messages:
        return replace(request, messages=bare), ImagesWithheld(keeps_latest)
    return None


def _asked_in_words(request: ModelRequest) -> tuple[ModelRequest, Notice]:
    """Some models cannot be forced to call a tool, or not while they think."""
    what = "one of your tools" if request.tool_choice == "required" else request.tool_choice
    notice = Notice("tool_choice", f"You must call {what} in your next reply, before you answer.")
    return replace(request, tool_choice=None, messages=(*request.messages, notice)), notice


def _may_be_about_images(error: ProviderError) -> bool:
    if error.kind == "overflow":
        return error.status == 413
    return error.status in (400, 415, 422) or bool(
        re.search(r"image|\bpdf|audio|unsupported content", error.message, re.I)
    )
