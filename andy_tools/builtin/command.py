"""A shell command that has been started, as the model's tools and the host both see it."""

import asyncio
from dataclasses import dataclass, field
from typing import Protocol

from andy_tools.builtin.process import Process
from andy_tools.context import ToolContext


@dataclass(eq=False)
class Command:
    text: str
    process: Process
    call_key: str
    number: int | None = None
    """It gets one when it goes into the background."""
    is_own: bool = True
    """False if a sub-agent started it. Each agent counts its numbers from 1."""
    read_to: int = 0
    is_reported: bool = False
    """The model has seen that it ended."""
    is_stopped_by_user: bool = False
    is_deleted: bool = False
    let_go: asyncio.Event = field(default_factory=asyncio.Event)
    """Set to move it into the background."""

    @property
    def is_running(self) -> bool:
        return not self.process.exit_code.done()

    @property
    def status(self) -> str:
        if self.is_running:
            return "running"
        if self.is_stopped_by_user:
            return "stopped by the user"
        return f"exited with code {self.process.exit_code.result()}"

    async def stop(self) -> None:
        if self.is_running:
            self.process.stop()
            await asyncio.wrap_future(self.process.exit_code)


class Watcher(Protocol):
    """A session, which shows its commands to the host."""

    def was_stopped(self, text: str) -> bool: ...

    def watch(self, command: Command, context: ToolContext) -> None: ...
