"""Serving tools over MCP. Importing this imports the SDK."""

from andy_tools.mcp.serving.callers import Caller, JwtAuth
from andy_tools.mcp.serving.server import McpServer

__all__ = ["Caller", "JwtAuth", "McpServer"]
