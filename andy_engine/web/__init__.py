"""Sessions over HTTP."""

from andy_tools.support.extras import require_extra

require_extra("web", "fastapi", "ag_ui")

from andy_engine.web.inspector.router import create_inspector  # noqa: E402
from andy_engine.web.router import create_router  # noqa: E402

__all__ = ["create_inspector", "create_router"]
