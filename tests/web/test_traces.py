import pytest
from opentelemetry import trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

from andy_engine import AndyContainer, ModelProfile, ProviderError, Settings
from andy_engine.otel import OpenTelemetryListener
from andy_engine.testing import call
from andy_tools import tool
from tests.support.cast import Cast


@pytest.mark.parametrize("in_session", [False, True])
@pytest.mark.parametrize("captures", [False, True])
async def test_runs_requests_tools_and_children_make_one_trace(captures, in_session):
    (traces := TracerProvider()).add_span_processor(
        SimpleSpanProcessor(exporter := InMemorySpanExporter())
    )
    tracer, reader = traces.get_tracer("host"), InMemoryMetricReader()

    @tool
    def query(key: str):
        with tracer.start_as_current_span("SELECT"):
            return "private result"

    cast = Cast(
        {
            "private question": [[call("agent", task="sub"), call("absent")], "private answer"],
            "sub": [call("query", key="private key"), ProviderError("no", status=400)],
        }
    )
    cast.profile = ModelProfile("anthropic/claude")
    listener = OpenTelemetryListener(
        tracer_provider=traces, meter_provider=MeterProvider([reader]), capture_content=captures
    )
    container = AndyContainer(
        settings=Settings(), tools=[query], llm_provider=cast, listeners=[listener]
    )
    async with container.lifespan():
        with tracer.start_as_current_span("request") as request:
            if in_session:
                await (await container.sessions().open(enable_delegation=True)).run(
                    "private question"
                )
            else:
                await container.agent(enable_delegation=True).process_message("private question")
            assert trace.get_current_span() is request

    spans = {span.context.span_id: span for span in exporter.get_finished_spans()}

    def path(span):
        return (f"{path(spans[span.parent.span_id])} > " if span.parent else "") + span.name

    root = "request > invoke_agent andy"
    child = f"{root} > execute_tool agent > invoke_agent andy/agent-1"
    paths = [path(span) for span in spans.values()]
    assert f"{child} > execute_tool query > SELECT" in paths
    assert paths.count(f"{root} > chat claude") == paths.count(f"{child} > chat claude") == 2
    errors = {s.name: s.attributes["error.type"] for s in spans.values() if not s.status.is_ok}
    assert errors == {
        "chat claude": "rejected",
        "invoke_agent andy/agent-1": "provider_error",
        "execute_tool agent": "tool_error",
        "execute_tool absent": "not_run",
    }

    used = {key for span in spans.values() for key in span.attributes if key.startswith("gen_ai.")}
    assert used <= {value for value in vars(gen_ai_attributes).values() if isinstance(value, str)}
    text = "".join(span.to_json() for span in spans.values())
    assert [f"private {word}" in text for word in ("question", "answer", "key", "result")] == [
        captures
    ] * 4
    metrics = {
        m.name: m.data.data_points
        for m in reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    }
    assert {
        p.attributes["gen_ai.token.type"]: p.sum for p in metrics["gen_ai.client.token.usage"]
    } == {"input": 300, "output": 30}
    assert sum(point.count for point in metrics["gen_ai.client.operation.duration"]) == 9
