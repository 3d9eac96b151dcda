"""Tools for agents: typed functions behind one executor and one gate."""

from andy_tools.attachments import File, Image
from andy_tools.builtin.catalogue import BuiltinTools
from andy_tools.builtin.endpoint import http_tool
from andy_tools.calls import Invocation, Refuse
from andy_tools.context import ToolContext
from andy_tools.executor import ToolExecutor
from andy_tools.lifecycle import Toolset
from andy_tools.permissions.grants import granted, is_trusted, revoke, trust
from andy_tools.permissions.rules import Permissions
from andy_tools.prompts import PermissionRequest, Question
from andy_tools.registry import ToolRegistry
from andy_tools.results import Deferred, ToolError, ToolResult
from andy_tools.selection import ToolSelection
from andy_tools.support.clock import Clock, Timer
from andy_tools.tool import Tool, tool

__all__ = [
    "BuiltinTools",
    "Clock",
    "Deferred",
    "File",
    "Image",
    "Invocation",
    "PermissionRequest",
    "Permissions",
    "Question",
    "Refuse",
    "Timer",
    "Tool",
    "ToolContext",
    "ToolError",
    "ToolExecutor",
    "ToolRegistry",
    "ToolResult",
    "ToolSelection",
    "Toolset",
    "granted",
    "http_tool",
    "is_trusted",
    "revoke",
    "tool",
    "trust",
]
