"""Runs spread over machines by Temporal. It holds only ids: the journal is the only truth."""

from andy_tools.support.extras import require_extra

require_extra("temporal", "temporalio")

from andy_engine.workers.worker import run_worker  # noqa: E402

__all__ = ["run_worker"]
