"""Tools with which the model reads the folder's earlier sessions."""

from datetime import datetime

from andy_engine.sessions import Sessions
from andy_tools import Tool, ToolContext, ToolError, tool

_PAGE_CHARS = 12_000


def tools(sessions: Sessions) -> list[Tool]:
    def visible(context: ToolContext) -> Sessions:
        return sessions if context.owner is None else sessions.owned_by(context.owner)

    @tool(effect="read")
    async def list_sessions(context: ToolContext) -> str:
        """List earlier conversations in this folder."""
        found = await visible(context).list(50, folder=context.working_directory)
        return "\n".join(
            f"{s.id} {datetime.fromtimestamp(s.updated):%Y-%m-%d} {s.title}"
            for s in found
            if s.title
        )

    @tool(effect="read")
    async def read_session(context: ToolContext, id: str, offset: int = 0) -> str:
        """Read a conversation that list_sessions named."""
        found = await visible(context).list(2, prefix=id, folder=context.working_directory)
        if len(found) != 1:
            raise ToolError("That is not the id of one session in this folder.")
        text, end = (
            await (await visible(context).get(found[0].id)).export("markdown"),
            offset + _PAGE_CHARS,
        )
        return text[offset:end] + f"\n[Cut here. Go on with offset={end}.]" * (end < len(text))

    return [list_sessions, read_session]
