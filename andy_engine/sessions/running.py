"""The shell commands that a session has started in this process."""

import asyncio
import codecs
import weakref
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from andy_engine.events.types import TaskEnded, TaskOutput
from andy_engine.runtime.options import Values
from andy_engine.runtime.run import run_of
from andy_tools.context import ToolContext
from andy_tools.executor import ToolExecutor, secrets_of
from andy_tools.support.clock import Clock
from andy_tools.support.logs import log_failure
from andy_tools.support.signals import Listeners
from andy_tools.support.text import clean, one_line, redact

if TYPE_CHECKING:
    from andy_engine.sessions.services import SessionServices
    from andy_tools.builtin.command import Command

Tell = Callable[[str, bool, Values], Awaitable[object]]
"""Takes a notice, whether it wakes the session, and the values for that run."""

_POLL_SECONDS = 0.05
_EVENT_BYTES = 64_000
_KEPT = 64


class RunningCommands:
    def __init__(self, services: "SessionServices") -> None:
        self._services = services
        self.commands: list[Command] = []
        self.stopped: set[str] = set()
        """What the user has stopped since their last message."""
        self.tell: weakref.WeakMethod[Tell] | None = None
        self.redactors = weakref.WeakKeyDictionary["Command", Callable[[str], str]]()
        """For each command, what takes the secrets of its own run out of its output."""

    def was_stopped(self, text: str) -> bool:
        return text.strip() in self.stopped

    def watch(self, command: "Command", context: ToolContext) -> None:
        run = run_of(context)
        kept = [each for each in self.commands if each.is_running or each.number is not None]
        self.commands = [each for each in kept[:-_KEPT] if each.is_running] + kept[-_KEPT:]
        self.commands.append(command)
        command.is_own = run.parent is None
        may_wake = command.is_own and run.setup.options["enable_background"]
        # Only then may a command keep its session in memory.
        tell = self.tell() if may_wake and self.tell is not None else None
        redacted = partial(_redacted, run.setup.options["executor"], run.options.secrets)
        self.redactors[command] = redacted
        watching = _Watching(command, run.listeners, run.id, self._services.clock, redacted)
        self._services.until_closing(watching.see_out(tell, run.options.values))


def id_of(command: "Command") -> str:
    return str(command.number) if command.number and command.is_own else command.call_key


def _redacted(executor: ToolExecutor, secrets: Sequence[str], text: str) -> str:
    return redact(clean(text), [*secrets_of(executor), *secrets])


@dataclass
class _Watching:
    command: "Command"
    listeners: Listeners
    run_id: str
    clock: Clock
    redacted: Callable[[str], str]

    async def see_out(self, tell: Tell | None, values: Values) -> None:
        command, process, sent = self.command, self.command.process, 0
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        ending = asyncio.wrap_future(process.exit_code)
        while not ending.done():
            await asyncio.wait([ending], timeout=_POLL_SECONDS)
            start, data = process.output_from(max(sent, process.size - _EVENT_BYTES), _EVENT_BYTES)
            sent = start + len(data)
            if text := self.redacted(decoder.decode(data)):
                about = id_of(command), command.call_key
                self.listeners.emit(TaskOutput(self.run_id, self.clock.now(), *about, text))
        if command.number is None:
            return
        success = ending.result() == 0
        self.listeners.emit(TaskEnded(self.run_id, self.clock.now(), id_of(command), success))
        await asyncio.sleep(_POLL_SECONDS)  # a task_output that was waiting has now seen it end
        if tell is not None and not command.is_reported:
            text = (
                f"Your background command {command.number} ({one_line(command.text, 200)}) has "
                f"ended: {command.status}. task_output has what it printed."
            )
            try:
                await tell(self.redacted(text), not command.is_stopped_by_user, values)
            except Exception as error:
                log_failure("notice_not_sent", error)
