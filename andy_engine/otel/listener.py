"""The listener that turns a run's events into spans."""

import asyncio
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any
from weakref import WeakKeyDictionary

from opentelemetry import context, metrics, trace
from pydantic_core import to_json

from andy_engine.events import types as events
from andy_engine.events.result import SimpleAgentResult
from andy_engine.journal.messages import AssistantMessage, Message, ToolCall, UserMessage
from andy_engine.journal.stop_reason import StopReason
from andy_engine.journal.usage import NO_USAGE, Usage
from andy_engine.llm.vendors import VENDORS
from andy_engine.otel import content
from andy_engine.otel.meters import Meters, token_counts, with_error
from andy_engine.runtime.behind import EXCHANGE, RUN
from andy_engine.runtime.run import Run
from andy_tools.support.text import clean, map_strings, one_line

_PROVIDERS = {
    **{vendor: vendor for vendor in VENDORS},
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "vertex_ai": "gcp.vertex_ai",
    "xai": "x_ai",
}
_FINISHES = ("stop", "length", "content_filter", "paused")
_GOOD_ENDINGS = {StopReason.COMPLETED: "stop", StopReason.AWAITING_INPUT: "paused"}


@dataclass(slots=True)
class _Invocation:
    """A run from its start or resumption to its end or pause."""

    run: Run | None
    """None if the host passes on events that it has read elsewhere."""
    name: str
    span: trace.Span
    outer: context.Context
    inner: context.Context
    started: float
    earlier_turns: int
    earlier_usage: Usage
    tools: dict[str, tuple[trace.Span, float]] = field(default_factory=dict)
    inputs: list[UserMessage] = field(default_factory=list)

    @property
    def is_on_first_turn(self) -> bool:
        return self.run is not None and self.earlier_turns == 0 and self.run.state.turns == 1

    @property
    def series(self) -> dict[str, str]:
        """Children's numbers would each make a time series."""
        return {"gen_ai.agent.name": re.sub(r"(?<=/agent)-\d+", "", self.name)}


class OpenTelemetryListener:
    """A listener that turns events into OpenTelemetry spans and metrics.

    It follows the GenAI semantic conventions. Spans that a tool makes nest under its call's span.

    Args:
        tracer_provider: The default is the global one.
        meter_provider: The default is the global one.
        agent_name: The agent's name in spans and metrics. Sub-agents' names are added to it.
        capture_content: Also record prompts, replies, and tools' arguments and results.
    """

    def __init__(
        self,
        *,
        tracer_provider: trace.TracerProvider | None = None,
        meter_provider: metrics.MeterProvider | None = None,
        agent_name: str = "andy",
        capture_content: bool = False,
    ) -> None:
        self._tracer = trace.get_tracer("andy", tracer_provider=tracer_provider)
        self._meters = Meters(metrics.get_meter("andy", meter_provider=meter_provider))
        self._name = agent_name
        self._captures = capture_content
        self._open: dict[str, _Invocation] = {}
        self._latest = WeakKeyDictionary[asyncio.Task[Any], trace.SpanContext]()
        """Of each task that holds a session."""

    def __call__(self, event: events.Event) -> None:
        if (agent := self._open.get(event.run_id)) is None:
            if event.kind == "window_started":
                self._start_run(event)
            return
        match event:
            case events.MessageAdded() if self._captures:
                agent.inputs.append(event.message)
            case events.ModelCalled():
                self._record_request(agent, event)
            case events.ToolStarted():
                if (key := event.call.key) not in agent.tools:  # else it has waited, and goes on
                    span = self._start_tool(agent, event.call, event.timestamp)
                    agent.tools[key] = span, event.timestamp
                context.attach(trace.set_span_in_context(agent.tools[key][0], agent.inner))
            case events.ToolCalled():
                self._end_tool(agent, event)
            case events.ContinuationProgress(result=SimpleAgentResult() as result):
                self._end_run(self._open.pop(event.run_id), result, event.timestamp)
            case events.ContinuationProgress():
                agent.span.add_event(f"andy.{event.kind}", timestamp=_nanoseconds(event.timestamp))

    def _start_run(self, event: events.Event) -> None:
        run = run if (run := RUN.get(None)) and run.id == event.run_id else None
        name, outer = "/".join([self._name, *event.origin]), context.get_current()
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": name,
            "andy.run.id": event.run_id,
            **_whose(run),
        }
        # A session's holder goes on to whatever has been queued, which its caller did not ask for.
        holder = asyncio.current_task() if run and run.conversation.sink else None
        before = None if holder is None else self._latest.get(holder)
        parent = outer if before is None else context.Context()
        span = self._tracer.start_span(
            f"invoke_agent {name}",
            parent,
            attributes=attributes,
            links=[] if before is None else [trace.Link(before)],
            start_time=_nanoseconds(event.timestamp),
        )
        if holder is not None:
            self._latest[holder] = span.get_span_context()
        inner = trace.set_span_in_context(span, parent)
        earlier = (0, NO_USAGE) if run is None else (run.state.turns, run.state.usage)
        self._open[event.run_id] = _Invocation(
            run, name, span, outer, inner, event.timestamp, *earlier
        )
        context.attach(inner)

    def _end_run(self, agent: _Invocation, result: SimpleAgentResult, at: float) -> None:
        for span, _ in agent.tools.values():
            span.set_attribute("andy.tool.pending", True)
            span.end(_nanoseconds(at))
        used, before = result.usage, agent.earlier_usage
        agent.span.set_attributes(
            {
                "andy.stop_reason": result.stop_reason.value,
                "andy.turns": result.turn_count - agent.earlier_turns,
                "gen_ai.usage.input_tokens": used.input_tokens - before.input_tokens,
                "gen_ai.usage.output_tokens": used.output_tokens - before.output_tokens,
                "andy.usage.estimated": used.estimated,
            }
        )
        if used.cost is not None and before.cost is not None:
            agent.span.set_attribute("andy.usage.cost", float(used.cost - before.cost))
        finish = _GOOD_ENDINGS.get(result.stop_reason, "error")
        self._capture(
            agent.span, agent.run, lambda: content.of_run(agent.inputs, result.response, finish)
        )
        _end(agent.span, error := result.stop_reason.value if finish == "error" else None, at)
        labels = {"gen_ai.operation.name": "invoke_agent", **agent.series}
        self._meters.runs.record(max(at - agent.started, 0), with_error(labels, error))
        context.attach(agent.outer)

    def _record_request(self, agent: _Invocation, event: events.ModelCalled) -> None:
        vendor, _, bare = event.model.partition("/")
        model = bare if vendor in _PROVIDERS else event.model
        labels = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": _PROVIDERS.get(vendor, "_OTHER"),
            "gen_ai.request.model": model,
        }
        span = self._tracer.start_span(
            f"chat {model}",
            agent.inner,
            trace.SpanKind.CLIENT,
            {**labels, "andy.purpose": event.purpose, **_whose(agent.run), **_counts(event.usage)},
            start_time=_nanoseconds(event.timestamp - event.seconds),
        )
        error = None if event.outcome in _FINISHES else event.outcome
        finish = "error" if error else event.outcome
        if (exchange := EXCHANGE.get(None)) is not None:
            request, reply = exchange
            if finish == "stop" and reply is not None and reply.tool_calls:
                finish = "tool_call"
            span.set_attribute("gen_ai.request.max_tokens", request.max_output_tokens)
            self._capture(span, agent.run, lambda: content.of_exchange(exchange, finish))
            if self._captures and agent.is_on_first_turn and event.purpose == "turn":
                # A route stores the message, so the process that runs it hears of none.
                agent.inputs = _unanswered(request.messages) or agent.inputs
        span.set_attribute("gen_ai.response.finish_reasons", [finish])
        _end(span, error, event.timestamp)
        self._meters.record_request(labels, error, max(event.seconds, 0), event.usage)

    def _start_tool(self, agent: _Invocation, call: ToolCall, at: float) -> trace.Span:
        name = one_line(call.name, 64)
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.agent.name": agent.name,
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": call.id or call.key,
            "gen_ai.tool.type": "function",
            "andy.tool.call.key": call.key,
            **_whose(agent.run),
        }
        span = self._tracer.start_span(
            f"execute_tool {name}", agent.inner, attributes=attributes, start_time=_nanoseconds(at)
        )
        self._capture(
            span, agent.run, lambda: {"gen_ai.tool.call.arguments": content.arguments_of(call)}
        )
        return span

    def _end_tool(self, agent: _Invocation, event: events.ToolCalled) -> None:
        call, at = event.call, event.timestamp
        span, started = agent.tools.pop(call.key, None) or (self._start_tool(agent, call, at), None)
        self._capture(span, agent.run, lambda: {"gen_ai.tool.call.result": event.result.text})
        begun_before = agent.run is not None and call.key in agent.run.state.calls.started
        failure = "tool_error" if started is not None or begun_before else "not_run"
        _end(span, error := failure if event.result.is_error else None, at)
        if started is not None:  # so a name that the model made up never becomes a time series
            labels = {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": call.name,
                "gen_ai.tool.type": "function",
                **agent.series,
            }
            self._meters.tools.record(max(at - started, 0), with_error(labels, error))
        context.attach(agent.inner)

    def _capture(
        self, span: trace.Span, run: Run | None, read: Callable[[], Mapping[str, Any]]
    ) -> None:
        """The one way for content to reach a span."""
        if not (self._captures and span.is_recording()):
            return
        for name, value in read().items():
            safe = map_strings(value, lambda text: clean(run.redacted(text) if run else text))
            span.set_attribute(name, safe if isinstance(safe, str) else to_json(safe).decode())


def _whose(run: Run | None) -> dict[str, str]:
    if run is None:
        return {}
    root = run
    while root.parent is not None:
        root = root.parent
    known = {
        "gen_ai.conversation.id": root.info.session_id or root.info.identity.id,
        "user.id": root.info.owner,
        "andy.definition": run.info.agent,
    }
    return {name: value for name, value in known.items() if value is not None}


def _counts(usage: Usage | None) -> dict[str, Any]:
    if usage is None:
        return {}
    return {
        **{f"gen_ai.usage.{name}": count for name, count in token_counts(usage).items()},
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,  # its earlier name
        "andy.usage.estimated": usage.estimated,
        **({} if usage.cost is None else {"andy.usage.cost": float(usage.cost)}),
    }


def _unanswered(messages: Sequence[Message]) -> list[UserMessage]:
    latest = takewhile(lambda each: not isinstance(each, AssistantMessage), reversed(messages))
    return [each for each in latest if isinstance(each, UserMessage)][::-1]


def _end(span: trace.Span, error: str | None, at: float) -> None:
    if error is not None:
        span.set_attribute("error.type", error)
        span.set_status(trace.StatusCode.ERROR)
    span.end(_nanoseconds(at))


def _nanoseconds(seconds: float) -> int:
    return int(seconds * 1e9)
