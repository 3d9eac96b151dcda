"""The Agent Client Protocol, in both directions."""

from andy_tools.support.extras import require_extra

require_extra("acp", "acp")

from andy_engine.acp.client import AcpAgent  # noqa: E402
from andy_engine.acp.server import serve_acp  # noqa: E402

__all__ = ["AcpAgent", "serve_acp"]
