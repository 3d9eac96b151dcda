"""`run_shell`, and the tools for the commands that it leaves running."""

import asyncio
import math
import os
import re
import shutil
import sys
import tempfile
import weakref
from contextlib import suppress
from functools import partial
from typing import Annotated, Any

from pydantic import Field

from andy_tools.access import Access
from andy_tools.builtin import sandbox
from andy_tools.builtin.command import Command, Watcher
from andy_tools.builtin.common import MAX_OUTPUT_CHARS, clearance_of
from andy_tools.builtin.process import MAX_OUTPUT_BYTES, Process
from andy_tools.context import ToolContext, state_of
from andy_tools.results import ToolError, ToolResult, failure
from andy_tools.support.clock import Clock, Timeout
from andy_tools.support.text import looks_secret, one_line
from andy_tools.tool import Tool, tool

MAX_RUNNING_TASKS = 16
_MAX_REMEMBERED_TASKS = 64
_STOPPED = "The user stopped this command. Do not start it again unless they ask."
# These would make a command mean something other than what the gate read.
_CHANGES_MEANING = re.compile(
    r"BASH_FUNC_.*|BASH_ENV|BASHOPTS|CDPATH|ENV|GLOBIGNORE|POSIXLY_CORRECT|SHELLOPTS"
    r"|GIT_CONFIG_(COUNT|VALUE_.*)"
)


class Shell:
    """A background command belongs to the agent that started it, and ends when that is dropped."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._tasks: weakref.WeakKeyDictionary[object, dict[int, Command]] = (
            weakref.WeakKeyDictionary()
        )
        self._alive: weakref.WeakSet[Command] = weakref.WeakSet()
        self.tools: list[Tool] = [
            tool(
                self.run_shell,
                timeout=math.inf,
                _accesses=lambda a: [Access("shell", a["command"])],
            ),
            tool(self.task_list, effect="read", polling=True, _yields=True),
            tool(self.task_output, effect="read", polling=True, _yields=True),
            tool(self.task_stop, effect="idempotent", _yields=True),
        ]

    async def aclose(self) -> None:
        await asyncio.gather(*map(Command.stop, list(self._alive)))

    async def run_shell(
        self,
        context: ToolContext,
        command: Annotated[str, Field(min_length=1, max_length=100_000)],
        timeout: Annotated[float, Field(gt=0, le=3600)] = 120,
        background: bool = False,
    ) -> ToolResult:
        """Run a bash command in the working directory, with no input.

        Args:
            timeout: Seconds. It does not apply in the background.
            background: Leave it running, and return an id for task_output and task_stop.
        """
        if background and self._is_full(context):
            raise ToolError(f"{MAX_RUNNING_TASKS} background commands are running. Stop one first.")
        process = (task := self._start(context, command)).process
        if background:
            return ToolResult(f"Started task {self._remember(context, task)}.")
        try:
            with Timeout(self._clock, timeout):
                await _end_or_move(task)
            if task.is_running:
                number = self._remember(context, task)
                return ToolResult(f"The user moved it to the background, as task {number}.")
        except TimeoutError:
            await task.stop()
            message = f"The command timed out after {timeout:g} s and was ended."
            return failure(message, output=_head_and_tail(process), outcome_unknown=True)
        finally:
            if task.number is None:
                await task.stop()
        if task.is_stopped_by_user:
            return failure(_STOPPED, output=_head_and_tail(process))
        code = process.exit_code.result()
        ending = f"[exit code {code}]"
        if process.size >= MAX_OUTPUT_BYTES:
            ending = f"[ended after {MAX_OUTPUT_BYTES:,} bytes of output]"
        text = f"{_head_and_tail(process).removesuffix(chr(10))}\n{ending}".lstrip("\n")
        return ToolResult(text, is_error=code != 0, metadata={"exit_code": code})

    async def task_list(self, context: ToolContext) -> str:
        """List your background commands."""
        tasks = [(n, task) for n, task in self._tasks_of(context).items() if not task.is_deleted]
        return (
            "\n".join(f"{n}: {t.status}: {one_line(t.text, 200)}" for n, t in tasks)
            or "There are none."
        )

    async def task_output(
        self, context: ToolContext, task_id: int, wait: Annotated[float, Field(ge=0, le=120)] = 0
    ) -> str:
        """Get a background command's status and new output. Waits `wait` seconds for its end."""
        task = self._find(context, task_id)
        with suppress(TimeoutError), Timeout(self._clock, wait):
            await asyncio.wrap_future(task.process.exit_code)
        # Read first, so that "exited" never comes with output missing.
        task.is_reported, status = not task.is_running, task.status
        start, data = task.process.output_from(task.read_to, MAX_OUTPUT_CHARS)
        lost = (
            f"[{start - task.read_to:,} older bytes were dropped]\n" if start > task.read_to else ""
        )
        task.read_to = start + len(data)
        more = "\n[Cut here. Call again for more.]" if task.read_to < task.process.size else ""
        return f"[{status}]\n{lost}{data.decode(errors='replace')}{more}"

    async def task_stop(self, context: ToolContext, task_id: int) -> str:
        """End a background command."""
        (task := self._find(context, task_id)).is_reported = True
        await task.stop()
        return f"Task {task_id} {task.status}."

    def _is_full(self, context: ToolContext) -> bool:
        running = sum(task.is_running for task in self._tasks_of(context).values())
        return running >= MAX_RUNNING_TASKS

    def _remember(self, context: ToolContext, task: Command) -> int:
        tasks = self._tasks_of(context)
        finished = [number for number, other in tasks.items() if not other.is_running]
        task.number = number = max(tasks, default=0) + 1
        tasks[number] = task
        if len(tasks) > _MAX_REMEMBERED_TASKS and finished:
            del tasks[finished[0]]
        return number

    def _start(self, context: ToolContext, command: str) -> Command:
        if not hasattr(os, "killpg"):  # nothing could end the command's process group
            raise ToolError(
                "The command was not run: run_shell needs a POSIX system, such as Linux, macOS "
                "or WSL."
            )
        watcher: Watcher | None = state_of(context).watcher
        if watcher is not None and watcher.was_stopped(command):
            raise ToolError(_STOPPED)
        policy = clearance_of(context).policy
        argv = [
            shutil.which("bash", path=os.defpath) or shutil.which("bash") or "/bin/sh",
            "-c",
            command,
        ]
        environment = {
            name: value
            for name, value in os.environ.items()
            if not (looks_secret(name, value) or _CHANGES_MEANING.fullmatch(name))
        }
        scratch = ""
        if policy.permissions.sandbox:
            if why := sandbox.why_unavailable():
                raise ToolError(f"The command was not run: the sandbox is required, and {why}.")
            scratch = environment["TMPDIR"] = tempfile.mkdtemp(prefix="andy-sandbox-")
            writable = [scratch, *(str(root) for root in policy.roots if root.is_dir())]
            argv = [sys.executable, "-I", "-S", sandbox.__file__, *writable, "--", *argv]
        clean_up = partial(shutil.rmtree, scratch, ignore_errors=True)
        task = Command(
            command, Process(argv, policy.folder, environment, clean_up), context.call_key
        )
        self._alive.add(task)
        if watcher is not None:
            watcher.watch(task, context)
        return task

    def _tasks_of(self, context: ToolContext) -> dict[int, Command]:
        owner = context.identity or self
        if owner not in self._tasks:
            weakref.finalize(owner, _abandon, self._tasks.setdefault(owner, {}))
        return self._tasks[owner]

    def _find(self, context: ToolContext, task_id: int) -> Command:
        if (task := self._tasks_of(context).get(task_id)) is None or task.is_deleted:
            raise ToolError(f"There is no task {task_id}. task_list shows them.")
        return task


async def _end_or_move(task: Command) -> None:
    ending, moving = (
        asyncio.wrap_future(task.process.exit_code),
        asyncio.ensure_future(task.let_go.wait()),
    )
    try:
        either: list[asyncio.Future[Any]] = [ending, moving]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
    finally:
        ending.cancel()
        moving.cancel()


def _abandon(tasks: dict[int, Command]) -> None:
    for task in tasks.values():
        task.process.stop()


def _head_and_tail(process: Process) -> str:
    if process.size <= MAX_OUTPUT_CHARS:
        return process.head.decode(errors="replace")
    half = MAX_OUTPUT_CHARS // 2
    _, tail = process.output_from(process.size - half, half)
    gap = (
        f"\n[Cut: {process.size - 2 * half:,} bytes are left out here. To get them, filter the "
        "output, or send it to a file and read that.]\n"
    )
    return process.head[:half].decode(errors="replace") + gap + tail.decode(errors="replace")
