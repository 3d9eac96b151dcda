"""Runs the MCP conformance suite on Andy's server. It needs Node 22 or later, with npx."""

import asyncio
import base64
import socket
import sys

import uvicorn

from andy_tools import Image, Question, Refuse, ToolContext, ToolError, tool
from andy_tools.context import state_of
from andy_tools.mcp.serving import McpServer

SUITE = "@modelcontextprotocol/conformance@0.1.16"
PIXEL = Image(
    base64.b64decode(
        "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
    )
)


def test_simple_text() -> str:
    """Returns text."""
    return "This is a simple text response for testing."


def test_image_content() -> Image:
    """Returns an image."""
    return PIXEL


def test_error_handling() -> str:
    """Fails."""
    raise ToolError("This tool intentionally returns an error for testing")


async def test_tool_with_progress(context: ToolContext) -> str:
    """Reports progress."""
    for fraction in (0, 0.5, 1):
        context.report_progress("working", fraction)
        await asyncio.sleep(0.05)
    return "Done."


async def ask(context: ToolContext, message: str, **fields: object) -> str:
    form = {"type": "object", "properties": fields}
    answer = await state_of(context).prompt(Question(text=message, form=form, context=context))
    return "Declined." if isinstance(answer, Refuse) else answer


async def test_elicitation(context: ToolContext, message: str) -> str:
    """Asks the user, as ask_user does."""
    return await ask(context, message, username={"type": "string"}, email={"type": "string"})


async def test_elicitation_sep1034_defaults(context: ToolContext) -> str:
    """Asks with defaults."""
    return await ask(
        context,
        "Who are you?",
        name={"type": "string", "default": "John Doe"},
        age={"type": "integer", "default": 30},
        score={"type": "number", "default": 95.5},
        status={"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
        verified={"type": "boolean", "default": True},
    )


async def test_elicitation_sep1330_enums(context: ToolContext) -> str:
    """Asks with every kind of choice."""
    plain = {"type": "string", "enum": ["option1", "option2", "option3"]}
    titled = [{"const": f"value{n}", "title": f"Choice {n}"} for n in (1, 2, 3)]
    return await ask(
        context,
        "Which?",
        untitledSingle=plain,
        titledSingle={"type": "string", "oneOf": titled},
        legacyEnum=plain | {"enumNames": ["One", "Two", "Three"]},
        untitledMulti={"type": "array", "items": plain},
        titledMulti={"type": "array", "items": {"anyOf": titled}},
    )


ADDRESS = {
    "type": "object",
    "properties": {"street": {"type": "string"}, "city": {"type": "string"}},
}
SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "$defs": {"address": ADDRESS},
    "properties": {"name": {"type": "string"}, "address": {"$ref": "#/$defs/address"}},
    "additionalProperties": False,
}


@tool(parameters=SCHEMA)
def json_schema_2020_12_tool(**arguments: object) -> object:
    """Has a ready schema."""
    return arguments


async def main() -> int:
    tools = [value for name, value in globals().items() if name.startswith(("test_", "json_"))]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(McpServer(tools), log_level="warning"))
        serving = asyncio.create_task(server.serve([listener]))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        command = ["npx", "--yes", SUITE, "server", "--url", url, "--suite", "all", *sys.argv[1:]]
        code = await (await asyncio.create_subprocess_exec(*command)).wait()
        server.should_exit = True
        await serving
    return code


sys.exit(asyncio.run(main()))
