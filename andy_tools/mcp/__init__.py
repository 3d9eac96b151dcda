"""The tools of MCP servers. To be a server, see `andy_tools.mcp.serving`."""

from andy_tools.mcp.connections import McpConnections
from andy_tools.mcp.errors import McpError
from andy_tools.mcp.status import McpStatus

__all__ = ["McpConnections", "McpError", "McpStatus"]
