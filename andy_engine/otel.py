"""A listener that emits OpenTelemetry spans and metrics, by the GenAI semantic conventions."""

from dataclasses import dataclass, field
from typing import Any

from opentelemetry import context, metrics, trace
from pydantic_core import to_json

from andy_engine.events import types as events
from andy_engine.events.result import SimpleAgentResult
from andy_engine.journal.messages import ToolCall
from andy_engine.journal.usage import Usage
from andy_engine.llm.vendors import VENDORS
from andy_tools.support.text import one_line

__all__ = ["OpenTelemetryListener"]
_SECONDS_BUCKETS = [0.01 * 2**n for n in range(14)]
_TOKEN_BUCKETS = [4**n for n in range(14)]
_PROVIDERS = {
    **{vendor: vendor for vendor in VENDORS},
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "vertex_ai": "gcp.vertex_ai",
    "xai": "x_ai",
}
_FINISHES = ("stop", "length", "content_filter")


@dataclass(slots=True)
class _Run:
    span: trace.Span
    outer: context.Context
    inner: context.Context
    started: float
    tools: dict[str, tuple[trace.Span, float]] = field(default_factory=dict)
    inputs: list[str] = field(default_factory=list)


class OpenTelemetryListener:
    """It makes each span current in the task that does the work, so a tool's own spans nest."""

    def __init__(
        self,
        *,
        tracer_provider: trace.TracerProvider | None = None,
        meter_provider: metrics.MeterProvider | None = None,
        agent_name: str = "andy",
        capture_content: bool = False,
    ) -> None:
        self._tracer = trace.get_tracer("andy", tracer_provider=tracer_provider)
        meter = metrics.get_meter("andy", meter_provider=meter_provider)
        self._durations = meter.create_histogram(
            "gen_ai.client.operation.duration",
            "s",
            explicit_bucket_boundaries_advisory=_SECONDS_BUCKETS,
        )
        self._tokens = meter.create_histogram(
            "gen_ai.client.token.usage",
            "{token}",
            explicit_bucket_boundaries_advisory=_TOKEN_BUCKETS,
        )
        self._name = agent_name
        self._captures = capture_content
        self._runs: dict[str, _Run] = {}

    def __call__(self, event: events.Event) -> None:
        if (run := self._runs.get(event.run_id)) is None:
            if event.kind == "window_started":
                self._start_run(event)
            return
        match event:
            case events.MessageAdded() if self._captures:
                run.inputs.append(event.message.text)
            case events.ModelCalled():
                self._record_request(run, event)
            case events.ToolStarted():
                span = self._start_tool(run, event.call, event.timestamp)
                context.attach(trace.set_span_in_context(span, run.inner))
            case events.ToolCalled():
                self._end_tool(run, event)
            case events.ContinuationProgress(result=SimpleAgentResult() as result):
                self._end_run(self._runs.pop(event.run_id), result, event.timestamp)
            case events.ContinuationProgress():
                run.span.add_event(f"andy.{event.kind}", timestamp=_nanoseconds(event.timestamp))

    def _start_run(self, event: events.Event) -> None:
        name, outer = "/".join([self._name, *event.origin]), context.get_current()
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": name,
            "andy.run.id": event.run_id,
        }
        span = self._tracer.start_span(
            f"invoke_agent {name}",
            outer,
            attributes=attributes,
            start_time=_nanoseconds(event.timestamp),
        )
        self._runs[event.run_id] = run = _Run(
            span, outer, trace.set_span_in_context(span, outer), event.timestamp
        )
        context.attach(run.inner)

    def _end_run(self, run: _Run, result: SimpleAgentResult, at: float) -> None:
        for span, _ in run.tools.values():  # paused
            span.end(_nanoseconds(at))
        run.span.set_attribute("andy.stop_reason", result.stop_reason.value)
        run.span.set_attributes({"andy.turns": result.turn_count, **_counts(result.usage)})
        if self._captures:
            run.span.set_attribute("gen_ai.input.messages", _messages("user", run.inputs))
            answer = _messages(
                "assistant", [result.response], finish_reason="stop" if result.success else "error"
            )
            run.span.set_attribute("gen_ai.output.messages", answer)
        is_fine = result.success or result.stop_reason == "awaiting_input"
        labels = {"gen_ai.operation.name": "invoke_agent"}
        self._end(run.span, labels, None if is_fine else result.stop_reason.value, run.started, at)
        context.attach(run.outer)

    def _record_request(self, run: _Run, event: events.ModelCalled) -> None:
        vendor, _, bare = event.model.partition("/")
        model = bare if vendor in _PROVIDERS else event.model
        labels = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": _PROVIDERS.get(vendor, "_OTHER"),
            "gen_ai.request.model": model,
        }
        started = event.timestamp - event.seconds
        attributes = {**labels, "andy.purpose": event.purpose, **_counts(event.usage)}
        span = self._tracer.start_span(
            f"chat {model}",
            run.inner,
            trace.SpanKind.CLIENT,
            attributes,
            start_time=_nanoseconds(started),
        )
        if event.outcome in _FINISHES:
            span.set_attribute("gen_ai.response.finish_reasons", [event.outcome])
        error = None if event.outcome in _FINISHES else event.outcome
        self._end(span, labels, error, started, event.timestamp)
        if event.usage is not None and not event.usage.estimated:
            self._tokens.record(event.usage.input_tokens, {**labels, "gen_ai.token.type": "input"})
            self._tokens.record(
                event.usage.output_tokens, {**labels, "gen_ai.token.type": "output"}
            )

    def _start_tool(self, run: _Run, call: ToolCall, at: float) -> trace.Span:
        name = one_line(call.name, 64)
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": call.key,
            "gen_ai.tool.type": "function",
        }
        if self._captures:
            attributes["gen_ai.tool.call.arguments"] = call.arguments
        span = self._tracer.start_span(
            f"execute_tool {name}", run.inner, attributes=attributes, start_time=_nanoseconds(at)
        )
        run.tools[call.key] = span, at
        return span

    def _end_tool(self, run: _Run, event: events.ToolCalled) -> None:
        if not (has_run := event.call.key in run.tools):
            self._start_tool(run, event.call, event.timestamp)
        span, started = run.tools.pop(event.call.key)
        if self._captures:
            span.set_attribute("gen_ai.tool.call.result", event.result.text)
        labels = {"gen_ai.operation.name": "execute_tool"}
        if has_run:  # a name that the model made up must not become a time series
            labels["gen_ai.tool.name"] = event.call.name
        error = ("tool_error" if has_run else "not_run") if event.result.is_error else None
        self._end(span, labels, error, started, event.timestamp)
        context.attach(run.inner)

    def _end(
        self, span: trace.Span, labels: dict[str, str], error: str | None, start: float, end: float
    ) -> None:
        if error is not None:
            labels = {**labels, "error.type": error}
            span.set_attribute("error.type", error)
            span.set_status(trace.StatusCode.ERROR)
        span.end(_nanoseconds(end))
        self._durations.record(max(end - start, 0), labels)


def _counts(usage: Usage | None) -> dict[str, Any]:
    if usage is None:
        return {}
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
        "andy.usage.estimated": usage.estimated,
    }


def _messages(role: str, texts: list[str], **more: str) -> str:
    return to_json(
        [{"role": role, "parts": [{"type": "text", "content": t}], **more} for t in texts]
    ).decode()


def _nanoseconds(seconds: float) -> int:
    return int(seconds * 1e9)
