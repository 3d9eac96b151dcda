"""What a host can do with the commands and children that a session has started."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from andy_engine.context.conversation import Conversation
from andy_engine.delegation.children import Children
from andy_engine.delegation.inheritance import has_background
from andy_engine.delegation.team import team_of
from andy_engine.journal.entries import Marked
from andy_engine.journal.members import Member
from andy_engine.runtime.run import Run
from andy_engine.sessions.core import SessionCore
from andy_engine.sessions.running import id_of
from andy_tools.support.frozen import frozen
from andy_tools.support.text import one_line

if TYPE_CHECKING:
    from andy_tools.builtin.command import Command

_OUTPUT_BYTES = 1_000_000


@frozen(kw_only=True)
class TaskInfo:
    """A shell command or a sub-agent of a session, as `session.tasks.list()` gives it."""

    id: str
    """What the other methods of `session.tasks` take."""
    type: Literal["command", "agent"]
    title: str
    """The command line, or the sub-agent's task."""
    status: Literal["running", "awaiting_input", "finished", "failed", "stopped"]
    is_background: bool
    """False while a tool call is waiting for it."""
    exit_code: int | None = None
    """A command's exit code, once it has ended."""


class Tasks:
    """The shell commands and sub-agents of one session. Get it from `session.tasks`.

    A command is known only to the process that started it. The methods that take an id raise
    LookupError if there is no such task.
    """

    def __init__(self, core: SessionCore, children: Children) -> None:
        self._core, self._children, self._running = core, children, core.loaded.commands

    async def list(self) -> Sequence[TaskInfo]:
        """List the commands that are running or were put in the background, then the sub-agents."""
        members = (await self._core.conversation()).children.values()
        return [
            *map(_of_command, self._commands),
            *(_of_child(member, own) for member, own in members if "deleted" not in member.marks),
        ]

    async def output(self, task_id: str) -> str:
        """Return the last megabyte that a command has printed, or a sub-agent's report."""
        if (command := self._command(task_id)) is None:
            return (await self._member(task_id)).report
        _, data = command.process.output_from(0, _OUTPUT_BYTES)
        return self._running.redactors[command](data.decode(errors="replace"))

    async def stop(self, task_id: str) -> None:
        """Stop a task, and let the model know.

        The model cannot repeat that command before the user's next message, or make that sub-agent
        go on.
        """
        if (command := self._command(task_id)) is None:
            await self._children.stop((await self._member(task_id)).id)
        elif command.is_running:
            command.is_stopped_by_user = True
            self._running.stopped.add(command.text.strip())
            await command.stop()

    async def move_to_background(self, task_id: str) -> None:
        """Let the tool call that waits for a task return at once, while the task goes on.

        For a sub-agent this needs `enable_background=True`, and otherwise raises ValueError.
        """
        if (command := self._command(task_id)) is not None:
            return command.let_go.set()
        member, run = await self._member(task_id), self._core.live_run()
        if member.outlives or not member.is_at_work or run is None:
            return
        if not has_background(run) or member.type.startswith("tool:"):
            raise ValueError("Only a sub-agent of a session with enable_background=True can move.")
        team_of(run).move_to_background(member)

    async def delete(self, task_id: str) -> None:
        """Stop a task and take it off the list. A sub-agent's journal is kept."""

        async def mark(run: Run) -> None:
            run.record(Marked(task_id, "deleted"))

        command = self._command(task_id)
        await self.stop(task_id)
        if command is not None:
            command.is_deleted = True
        else:
            await (
                mark(run) if (run := self._core.live_run()) else self._core.while_idle(None, mark)
            )

    @property
    def _commands(self) -> Sequence["Command"]:
        listed = (each for each in self._running.commands if not each.is_deleted)
        return [each for each in listed if each.is_running or each.number is not None]

    def _command(self, task_id: str) -> "Command | None":
        return next((c for c in self._commands if str(task_id) in (id_of(c), c.call_key)), None)

    async def _member(self, task_id: str) -> Member:
        found = (await self._core.conversation()).children.get(task_id)
        if found is None or "deleted" in found[0].marks:
            raise LookupError(f"There is no task {one_line(str(task_id), 80)!r}.")
        return found[0]


def _of_command(command: "Command") -> TaskInfo:
    code = None if command.is_running else command.process.exit_code.result()
    return TaskInfo(
        id=id_of(command),
        type="command",
        title=command.text,
        status="running" if code is None else _ending(command.is_stopped_by_user, code == 0),
        is_background=command.number is not None,
        exit_code=code,
    )


def _of_child(member: Member, conversation: Conversation) -> TaskInfo:
    return TaskInfo(
        id=member.id,
        type="agent",
        title=member.task,
        status=("awaiting_input" if conversation.calls.pending else "running")
        if member.is_at_work
        else _ending(member.stop_reason == "cancelled", member.stop_reason == "completed"),
        is_background=member.outlives or not member.is_waited_for,
    )


def _ending(is_stopped: bool, has_succeeded: bool) -> Literal["finished", "failed", "stopped"]:
    return "stopped" if is_stopped else "finished" if has_succeeded else "failed"
