"""The only module that imports the MCP SDK. That takes a second, so it happens in a thread."""

import logging

from mcp import Client, types
from mcp.client import oauth
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.extensions.skills.catalog import SkillCatalog, SkillDefinition
from mcp.extensions.skills.client import SkillsClientExtension
from mcp.extensions.skills.server import Skills as SkillsExtension
from mcp.server import Server, apply_extensions
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.context import ServerRequestContext
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.shared.message import SessionMessage
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

__all__ = [
    "MODERN_PROTOCOL_VERSIONS",
    "AccessToken",
    "AuthenticatedUser",
    "Client",
    "ConnectionClosedError",
    "MCPError",
    "Server",
    "ServerRequestContext",
    "SessionMessage",
    "SessionNotFoundError",
    "SkillCatalog",
    "SkillDefinition",
    "SkillsClientExtension",
    "SkillsExtension",
    "StreamableHTTPSessionManager",
    "TransportSecuritySettings",
    "apply_extensions",
    "oauth",
    "sse_client",
    "stdio_server",
    "streamable_http_client",
    "types",
]

# With no handler anywhere, Python would print the SDK's warnings.
for name in ("mcp", "client"):
    logging.getLogger(name).addHandler(logging.NullHandler())
