"""A server on the official SDK, for both generations of the protocol. `legacy` refuses the new."""

import sys
from pathlib import Path

import anyio
from mcp import types
from mcp.extensions.skills.catalog import SkillDefinition
from mcp.extensions.skills.server import Skills
from mcp.server import Server, apply_extensions
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared.exceptions import MCPError
from mcp.shared.message import SessionMessage
from mcp.shared.subscriptions import ToolsListChanged

LOG, IS_LEGACY = Path(sys.argv[1]), "legacy" in sys.argv
FORM = {"type": "object", "properties": {"seats": {"type": "integer"}}, "required": ["seats"]}
names, bus = ["book", "work", "grow"], InMemorySubscriptionBus()


def note(line):
    with LOG.open("a") as log:
        print(line, file=log)


async def list_tools(ctx, params):
    return types.ListToolsResult(
        tools=[types.Tool(name=name, input_schema={"type": "object"}) for name in names]
    )


async def call_tool(ctx, params):
    said = "done"
    if params.name == "work":
        await ctx.session.report_progress(1, 4, "a quarter")
    if params.name == "grow":
        names.append("grown")
        await bus.publish(ToolsListChanged())
    if params.name == "book":
        if params.request_state is None:
            note("deposit taken")
        if IS_LEGACY:
            answer = await ctx.session.elicit_form("How many?", FORM, ctx.request_id)
        elif params.request_state is None:
            asked = types.ElicitRequestFormParams(message="How many?", requested_schema=FORM)
            return types.InputRequiredResult(
                input_requests={"q": types.ElicitRequest(params=asked)}, request_state="paid"
            )
        else:
            answer = params.input_responses["q"]
        said = f"{answer.action} {answer.content}"
    return types.CallToolResult(content=[types.TextContent(text=said)])


async def list_resources(ctx, params):
    return types.ListResourcesResult(resources=[types.Resource(uri="note://menu", name="The menu")])


async def read_resource(ctx, params):
    return types.ReadResourceResult(
        contents=[types.TextResourceContents(uri=params.uri, text="soup")]
    )


server = Server(
    "sdk",
    on_list_tools=list_tools,
    on_call_tool=call_tool,
    on_list_resources=list_resources,
    on_read_resource=read_resource,
    on_subscriptions_listen=ListenHandler(bus),
)
booking = SkillDefinition(
    name="booking", description="How to book.", instructions="Book early.", files={"faq.md": "No."}
)
apply_extensions(server, [Skills(booking)])


async def main():
    async with stdio_server() as (incoming, outgoing):
        if IS_LEGACY:
            probe = (await incoming.receive()).message
            error = MCPError(types.METHOD_NOT_FOUND, "Method not found").error
            await outgoing.send(
                SessionMessage(types.JSONRPCError(jsonrpc="2.0", id=probe.id, error=error))
            )
        await server.run(incoming, outgoing, server.create_initialization_options())


anyio.run(main)
