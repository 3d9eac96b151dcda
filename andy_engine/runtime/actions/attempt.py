"""One request to one provider, paid for whatever becomes of it."""

import asyncio
import re
from collections.abc import Callable
from decimal import Decimal

from andy_engine.context.gauge import Gauge
from andy_engine.context.tokens import fixed_weight, message_weight
from andy_engine.events.types import AttemptDiscarded, ModelCalled, ReasoningDelta, TextDelta
from andy_engine.journal.messages import AssistantMessage
from andy_engine.journal.sent import AttemptFailed
from andy_engine.journal.usage import NO_USAGE, Usage
from andy_engine.llm.errors import ProviderError
from andy_engine.llm.provider import LlmProvider, ModelProfile, ModelRequest
from andy_engine.llm.provider_tools import likely_searches
from andy_engine.runtime.actions.partial_output import PartialOutput
from andy_engine.runtime.behind import Exchange, announce
from andy_engine.runtime.budget import worst_case
from andy_engine.runtime.charge import Charge
from andy_engine.runtime.run import Run, current_run
from andy_tools.calls import Refuse
from andy_tools.support.text import clean


class Deltas:
    """Turns a reply's pieces into events."""

    def __init__(self, run: Run) -> None:
        self._run_id, self._now, self._emit = run.id, run.setup.clock.now, run.listeners.emit
        self.chars = 0
        self.pieces: list[str] = []
        """The reply's text so far, without its reasoning."""
        read = next((f.read_partial for f in run.setup.features if f.read_partial), None)
        self.output = None if read is None else PartialOutput(run, read)
        self.arguments = None if self.output is None else self.output.add

    @property
    def has_shown(self) -> bool:
        return bool(self.chars or (self.output and self.output.shown is not None))

    def text(self, piece: str) -> None:
        self.chars += len(piece)
        self.pieces.append(piece)
        self._emit(TextDelta(self._run_id, self._now(), clean(piece)))
        if self.output is not None:
            self.output.add(None, None, piece)

    def reasoning(self, piece: str) -> None:
        self.chars += len(piece)
        self._emit(ReasoningDelta(self._run_id, self._now(), clean(piece)))

    def discard(self, error: ProviderError | None, retry_in: float | None) -> None:
        self.chars, self.pieces = 0, []
        if self.output is not None:
            self.output.restart()
        self._emit(AttemptDiscarded(self._run_id, self._now(), error, retry_in))


async def through_hooks(run: Run, request: ModelRequest) -> ModelRequest | Refuse:
    for hook in run.setup.hooks.before_model:
        change = await run.consult(hook, request)
        if isinstance(change, Refuse):
            return change
        if not isinstance(change, ModelRequest | None):
            raise TypeError("before_model must return a ModelRequest, Refuse or None.")
        request = change or request
    return request


async def attempt(
    charge: Charge,
    provider: LlmProvider,
    request: ModelRequest,
    *,
    view_weight: int = 0,
    gauge: Gauge | None = None,
    deltas: Deltas | None = None,
    on_reserved: Callable[[], None] | None = None,
    on_send: Callable[[], None] | None = None,
) -> AssistantMessage:
    """Reserve, send and settle. `view_weight` is given when the request is the view unchanged."""
    profile, weight = provider.profile, view_weight
    if not weight or gauge is None:
        weight, gauge = fixed_weight(request.system_prompt, request.tools), Gauge()
        weight += sum(map(message_weight, request.messages))
    worst = NO_USAGE
    if charge.ledgers:
        worst = worst_case(profile, gauge.worst_tokens(weight), request.max_output_tokens)
        if request.provider_tools:
            worst = _priced(worst, profile, worst.cost, likely_searches(request.provider_tools))
    searches, reply, failure = 0, None, None
    used, counted_weight, is_sent = None, 0, False
    run, outcome, sent_at, charged = current_run(), "error", 0.0, None
    try:
        await charge.reserve(profile.name, worst, on_reserved)
        if on_send is not None:
            on_send()
        is_sent, sent_at = True, run.elapsed if run else 0.0
        reply = await provider.complete(request, deltas)
        outcome, charged = reply.message.finish, reply.cost
        searches = reply.searches if charged is None else 0
        if reply.usage is None:
            output = min(message_weight(reply.message), request.max_output_tokens)
            used = Usage(gauge.tokens(weight), output, estimated=True)
        else:
            # What a vendor's own tools read is counted as input, and is no part of the view.
            used, counted_weight = reply.usage, 0 if request.provider_tools else view_weight
        return reply.message
    except (ProviderError, asyncio.CancelledError) as error:
        if is_sent:
            used = _lost(error, gauge.tokens(weight), deltas.chars if deltas else 0, worst)
        if isinstance(error, ProviderError):
            _apply_overflow_patterns(error, profile)
            failure = error
        outcome = error.kind if isinstance(error, ProviderError) else "cancelled"
        raise
    finally:
        used = used and _priced(used, profile, charged, searches)
        seconds = run.elapsed - sent_at if is_sent and run is not None else 0.0
        charge.settle(used, counted_weight, seconds or None, request.purpose)
        if failure is not None and run is not None:
            _record_failure(run, failure, profile.name, seconds, request.purpose)
            failure = None  # or this frame and the error would keep each other alive
        if is_sent and run is not None and run.listeners.subscriptions:
            facts = profile.name, request.purpose, seconds, used, outcome
            called = ModelCalled(run.id, run.setup.clock.now(), *facts)
            announce(run, called, Exchange(request, reply.message if reply else None))


def _record_failure(run: Run, error: ProviderError, model: str, seconds: float, why: str) -> None:
    if (sink := run.conversation.root.sink) is not None and not run.has_ended:
        detail = run.redacted(error.message)
        run.record(AttemptFailed(model, error.kind, error.status, detail, seconds, why))
        sink.commit_soon()  # the wait before the next attempt may be long


def _lost(error: BaseException, input_tokens: int, chars: int, worst: Usage) -> Usage | None:
    """What an attempt that gave no reply is taken to have used."""
    output_tokens = -(-chars // 3)
    if isinstance(error, ProviderError):
        if error.usage is not None:
            unreported = max(output_tokens - error.usage.output_tokens, 0)
            return error.usage + Usage(0, unreported, estimated=unreported > 0)
        if not chars and not error.may_be_billed:
            return None
    if not chars and worst is not NO_USAGE:  # nothing is known, so the reservation stands
        return worst
    return Usage(input_tokens, output_tokens, estimated=True)


def _priced(usage: Usage, profile: ModelProfile, cost: Decimal | None, searches: int) -> Usage:
    if cost is None and profile.prices is not None:
        cost = profile.prices.cost(usage)
    if searches and cost is not None and profile.prices is not None:
        cost += searches * profile.prices.search
    cached = usage.cache_read_tokens, usage.cache_write_tokens
    counts = usage.input_tokens, usage.output_tokens, *cached, usage.reasoning_tokens
    return Usage(*counts, cost, usage.estimated)  # `replace` takes three times as long


def _apply_overflow_patterns(error: ProviderError, profile: ModelProfile) -> None:
    if any(re.search(pattern, error.details, re.I) for pattern in profile.overflow_patterns):
        error.kind = "overflow"
