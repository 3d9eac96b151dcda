"""An agent for an editor, over stdio."""

import asyncio
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, contextmanager, redirect_stdout
from contextvars import ContextVar
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

import acp
from acp import RequestError, schema
from acp.stdio import stdio_streams

from andy_engine.acp import updates
from andy_engine.container import AndyContainer
from andy_engine.events.replay import Replay
from andy_engine.events.result import SimpleAgentResult
from andy_engine.sessions import Session
from andy_engine.sessions.feed import replayed
from andy_engine.stores.errors import SessionBusyError, StoreError
from andy_tools.attachments import Attachment
from andy_tools.builtin.edits import Edit
from andy_tools.calls import Refuse
from andy_tools.context import ToolContext, state_of
from andy_tools.executor import hear_edits
from andy_tools.mcp import McpConnections, McpError
from andy_tools.prompts import PermissionRequest, Question
from andy_tools.support.child import MAX_LINE_BYTES

Workspace = Callable[[Path], tuple[AndyContainer, Mapping[str, Any]]]
_ASKING: ContextVar["_Thread"] = ContextVar("andy_acp_thread")


async def serve_acp(workspace: Workspace) -> None:
    """Serve an editor over ACP on standard input and output, until the input closes.

    `workspace` takes a folder that the editor has opened. It returns the container for that
    folder, and the options for its sessions. Anything printed goes to stderr.
    """
    with os.fdopen(os.dup(1), "w") as wire:
        os.dup2(2, 1)  # whatever a tool or a library prints must miss the protocol
        with redirect_stdout(wire):
            reader, writer = await stdio_streams(MAX_LINE_BYTES)
        async with AsyncExitStack() as stack:
            await acp.run_agent(cast(acp.Agent, _Agent(workspace, stack)), writer, reader)
        sys.stdout.flush()


@dataclass(slots=True)
class _Thread:
    session: Session
    container: AndyContainer
    folder: Path
    outbox: asyncio.Queue[Any] = field(default_factory=asyncio.Queue)
    edited: dict[str, list[Any]] = field(default_factory=dict)
    """By call key, from a call's edits until the event that ends it."""
    work: asyncio.Task[SimpleAgentResult | None] | None = None


class _Agent:
    def __init__(self, workspace: Workspace, stack: AsyncExitStack) -> None:
        self._workspace = workspace
        self._stack = stack
        self._places: dict[tuple[Path, str], tuple[AndyContainer, Mapping[str, Any]]] = {}
        self._servers: dict[int, dict[str, Any]] = {}
        self._threads: dict[str, _Thread] = {}
        self._opening = asyncio.Lock()

    def on_connect(self, editor: acp.Client) -> None:
        self._editor = editor

    async def initialize(self, **_: Any) -> schema.InitializeResponse:
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_info=schema.Implementation(name="andy", version=version("andy-engine")),
            agent_capabilities=schema.AgentCapabilities(
                load_session=True,
                prompt_capabilities=schema.PromptCapabilities(
                    image=True, audio=True, embedded_context=True
                ),
                mcp_capabilities=schema.McpCapabilities(http=True, sse=True),
            ),
        )

    async def new_session(
        self, cwd: str, mcp_servers: Sequence[Any] | None = None, **_: Any
    ) -> schema.NewSessionResponse:
        with _as_request_errors():
            container, options = await self._place(folder := Path(cwd), mcp_servers or ())
            session = await container.sessions().open(**{**options, "working_directory": folder})
        self._adopt(_Thread(session, container, folder))
        return schema.NewSessionResponse(session_id=session.id)

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: Sequence[Any] | None = None, **_: Any
    ) -> schema.LoadSessionResponse:
        with _as_request_errors():
            container, _options = await self._place(folder := Path(cwd), mcp_servers or ())
            await container.sessions().get(session_id)
            session = await container.sessions().open(session_id, working_directory=folder)
            async for events in replayed(container.store(), session_id, Replay()):
                for _id, event in events:
                    for update in updates.updates_of(event, folder, is_replay=True):
                        await self._editor.session_update(session_id, update)
        if (known := self._threads.get(session_id)) is None or known.container is not container:
            self._adopt(_Thread(session, container, folder))
        return schema.LoadSessionResponse()

    async def prompt(
        self, session_id: str, prompt: Sequence[Any], **_: Any
    ) -> schema.PromptResponse:
        if (thread := self._threads.get(session_id)) is None:
            raise RequestError(-32602, "There is no such session. Create or load it first.")
        if thread.work is not None and not thread.work.done():
            raise RequestError(-32600, "The session is still answering. Cancel it first.")
        _ASKING.set(thread)
        with _as_request_errors():
            thread.work = work = asyncio.create_task(
                self._answer(thread, updates.message_of(prompt))
            )
            await asyncio.wait([work])
            if work.cancelled():
                await thread.session.cancel()
            await thread.outbox.join()
            if work.cancelled():
                return schema.PromptResponse(stop_reason="cancelled")
            result = work.result()
        return (
            updates.response_of(result) if result else schema.PromptResponse(stop_reason="end_turn")
        )

    async def cancel(self, session_id: str, **_: Any) -> None:
        if (thread := self._threads.get(session_id)) is not None and thread.work is not None:
            thread.work.cancel()

    async def _answer(
        self, thread: _Thread, message: list[str | Attachment]
    ) -> SimpleAgentResult | None:
        first = message[0] if len(message) == 1 else None
        if isinstance(first, str) and thread.container.sessions().commands.match(first):
            if (receipt := await thread.session.submit(first, commands=True)).output:
                fenced = f"````\n{receipt.output}\n````"
                thread.outbox.put_nowait(schema.AgentMessageChunk(content=updates.text(fenced)))
            return await receipt.result()
        result = None
        async for event in thread.session.stream(message):
            result = (
                getattr(event, "result", None) if event.kind in ("completed", "stopped") else result
            )
        return result

    def _adopt(self, thread: _Thread) -> None:
        async def send() -> None:
            commands = thread.container.sessions().commands.all().values()
            listed = [
                schema.AvailableCommand(name=c.name, description=c.description) for c in commands
            ]
            await asyncio.sleep(0.05)  # the editor must first have the reply that names the session
            await self._editor.session_update(
                thread.session.id, schema.AvailableCommandsUpdate(available_commands=listed)
            )
            while True:
                await self._editor.session_update(thread.session.id, await thread.outbox.get())
                thread.outbox.task_done()

        def hear(event: Any) -> None:
            files = thread.edited.pop(event.call.key, []) if event.kind == "tool_called" else []
            for update in updates.updates_of(event, thread.folder, files):
                thread.outbox.put_nowait(update)

        self._threads[thread.session.id] = thread
        thread.session.events.subscribe(hear)
        self._stack.callback(asyncio.create_task(send()).cancel)

    async def _place(
        self, folder: Path, servers: Sequence[Any]
    ) -> tuple[AndyContainer, Mapping[str, Any]]:
        """Sessions share a container if they have the same folder and the same servers."""
        if not (folder.is_absolute() and folder.is_dir()):
            raise ValueError("cwd must be the absolute path of a folder.")
        entries = {server.name: _entry(server) for server in servers}
        async with self._opening:
            if (key := (folder, repr(entries))) not in self._places:
                container, _ = place = self._workspace(folder)
                if container.prompt() != self._ask:
                    container.prompt.override(self._ask)
                await self._stack.enter_async_context(container.lifespan())
                hear_edits(container.tool_executor(), _note_edits)
                await self._connect(container, folder, entries)
                self._places[key] = place
        return self._places[key]

    async def _connect(
        self, container: AndyContainer, folder: Path, entries: Mapping[str, Any]
    ) -> None:
        """A host may give the same container every time."""
        known = self._servers.setdefault(id(container), {})
        for name in entries.keys() & known.keys():
            if entries[name] != known[name]:
                raise ValueError(f"MCP server {name!r} has changed. Start the agent again.")
        new = {n: e for n, e in entries.items() if n not in {*known, *container.mcp().status}}
        connections = McpConnections(
            {"servers": new},
            container.tool_registry(),
            skills=container.skills(),
            working_directory=folder,
            data_directory=container.settings().data_directory,
        )
        await self._stack.enter_async_context(connections)
        known |= new

    async def _ask(self, asked: PermissionRequest | Question) -> str | Refuse:
        if (thread := _ASKING.get(None)) is None or (
            isinstance(asked, Question) and not asked.options
        ):
            return Refuse("The editor cannot put this to the user. Ask in your reply instead.")
        fields: dict[str, Any]
        choices: dict[str, tuple[str, Any]]
        if isinstance(asked, Question):
            fields, choices = {"title": asked.text}, {o: (o, "allow_once") for o in asked.options}
        else:
            fields = updates.described(asked.tool, asked.arguments, thread.folder)
            if changes := await updates.proposed(asked):
                fields["content"] = changes
            choices = {"once": ("Allow once", "allow_once")}
            if asked.always_rules:
                choices["always"] = f"Always allow {', '.join(asked.always_rules)}", "allow_always"
            if rules := ", ".join(asked.prefix_rules):
                choices["always-prefix"] = f"Always allow {rules}", "allow_always"
        options = [
            schema.PermissionOption(option_id=key, name=name, kind=kind)
            for key, (name, kind) in choices.items()
        ]
        options.append(
            schema.PermissionOption(option_id="andy-deny", name="Refuse", kind="reject_once")
        )
        await thread.outbox.join()
        call = schema.ToolCallUpdate.model_validate(
            {"tool_call_id": asked.context.call_key, **fields}
        )
        reply = await self._editor.request_permission(thread.session.id, call, options)
        chosen = getattr(reply.outcome, "option_id", "")
        return chosen if chosen in choices else Refuse("")


def _note_edits(context: ToolContext, edits: Sequence[Edit]) -> None:
    if (thread := _ASKING.get(None)) is not None:
        thread.edited[context.call_key] = updates.whole_files(edits, state_of(context).edits.safe)


def _entry(server: Any) -> dict[str, Any]:
    if isinstance(server, schema.McpServerStdio):
        return {
            "command": server.command,
            "args": server.args,
            "env": {v.name: v.value for v in server.env},
        }
    headers = {header.name: header.value for header in getattr(server, "headers", ())}
    return {"type": server.type, "url": getattr(server, "url", ""), "headers": headers}


@contextmanager
def _as_request_errors() -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, SessionBusyError, StoreError, McpError) as problem:
        raise RequestError(-32602, str(problem)) from None
