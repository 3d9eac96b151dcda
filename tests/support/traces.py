"""OpenTelemetry's own SDK, collecting in memory."""

import asyncio
from collections import Counter

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from andy_engine.otel import OpenTelemetryListener
from andy_tools import tool
from tests.support.agents import until


@tool(needs_approval=True)
async def refund():
    return "refunded"


class Collector:
    def __init__(self):
        self._exporter, self._reader = InMemorySpanExporter(), InMemoryMetricReader()
        self.traces, self._meters = TracerProvider(), MeterProvider([self._reader])
        self.traces.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.endings = asyncio.Semaphore(0)

    def listener(self, **options):
        return OpenTelemetryListener(
            tracer_provider=self.traces, meter_provider=self._meters, **options
        )

    async def hold(self, event):
        """A listener that keeps a finished run's task or activity going, until it is let go."""
        if event.kind in ("completed", "stopped"):
            await self.endings.acquire()

    def spans(self, prefix=""):
        return [s for s in self._exporter.get_finished_spans() if s.name.startswith(prefix)]

    def path(self, span):
        above = [s for s in self.spans() if span.parent and s.context[:2] == span.parent[:2]]
        return f"{self.path(above[0])} > {span.name}" if above else span.name

    def errors(self):
        return {s.name: s.attributes["error.type"] for s in self.spans() if not s.status.is_ok}

    def points(self, name):
        (scope,) = self._reader.get_metrics_data().resource_metrics[0].scope_metrics
        return [
            p for metric in scope.metrics if metric.name == name for p in metric.data.data_points
        ]

    def counts(self, name, label):
        found = Counter()
        for point in self.points(name):
            found[point.attributes.get(label)] += point.count
        return found


async def assert_each_request_has_its_trace(api, seen):
    """A message, its approval and a second message. Each comes while `hold` keeps the last run."""

    async def post(trace_id, path, body):
        headers = {"traceparent": f"00-{trace_id:032x}-{1:016x}-01", "baggage": "email=private"}
        assert (await api("POST", f"/sessions/s/{path}", body, headers=headers))[0] == 202
        if trace_id > 1:
            seen.endings.release()
        async with asyncio.timeout(10):  # sooner than a sweep, which would have no trace
            await until(lambda: len(seen.spans("invoke_agent")) == trace_id)

    await post(1, "messages", {"text": "Go"})
    (request,) = (await api.reaches("awaiting_input"))["pending"]
    await post(2, f"answers/{request['id']}", {"approve": True})
    await post(3, "messages", {"text": "Hi"})
    seen.endings.release()

    await until(lambda: len(seen.spans("POST")) == 3)
    steps = [*seen.spans("chat"), *seen.spans("execute_tool")]
    found = sorted((span.context.trace_id, seen.path(span).split(" > ")) for span in steps)
    message, answer = "POST /sessions/{id}/messages", "POST /sessions/{id}/answers/{request_id}"
    assert [(trace_id, path[0], *path[-2:]) for trace_id, path in found] == [
        (1, message, "invoke_agent andy", "chat scripted"),
        (2, answer, "invoke_agent andy", "chat scripted"),
        (2, answer, "invoke_agent andy", "execute_tool refund"),
        (3, message, "invoke_agent andy", "chat scripted"),
    ]
