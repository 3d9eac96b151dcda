"""OpenTelemetry spans and metrics, by the GenAI semantic conventions."""

from andy_tools.support.extras import require_extra

require_extra("otel", "opentelemetry")

from andy_engine.otel.listener import OpenTelemetryListener  # noqa: E402

__all__ = ["OpenTelemetryListener"]
