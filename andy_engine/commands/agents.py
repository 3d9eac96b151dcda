"""Sub-agents, background commands and side questions."""

import re
from collections.abc import Sequence

from andy_engine.commands.services import CommandServices, Table, columns, split
from andy_engine.delegation.children import ChildInfo
from andy_engine.delegation.types import AgentType, is_shipped, type_named
from andy_engine.journal.members import Member
from andy_engine.sessions import Session, TaskInfo
from andy_engine.sessions.session import core_of
from andy_tools.support.text import one_line

_OUTPUT_CHARS = 8000


def register(table: Table, services: CommandServices) -> None:
    async def agent_arguments(session: Session) -> list[str]:
        ids = [task.id for task in await session.tasks.list() if task.type == "agent"]
        return [
            *services.delegation().types,
            *(f"{v} {id}" for v in ("send", "open") for id in ids),
        ]

    async def task_arguments(session: Session) -> list[str]:
        found = await _listed(session)
        going = (task for task in found if _is_going(task))
        return [*(f"output {task.id}" for task in found), *(f"stop {task.id}" for task in going)]

    @table.add("btw", usage="QUESTION")
    async def btw(session: Session, question: str) -> str:
        """Ask a side question, which the agent will not remember."""
        if not question:
            raise ValueError("Ask something, as in /btw why did it do that?")
        result = await session.side_question(question)
        if not result.success:
            raise RuntimeError(result.provider_error or result.stop_reason)
        return result.response

    @table.add("agents", agent_arguments, usage="[TYPE|send ID TEXT|open ID]")
    async def agents(session: Session, argument: str) -> str:
        """List the types of sub-agent, show one, `send ID TEXT` or `open ID`."""
        types, (verb, rest) = services.delegation().types, split(argument)
        name, text = split(rest)
        if verb in ("send", "open"):
            if not name or (verb == "send" and not text):
                raise ValueError("Use /agents send ID TEXT or /agents open ID. /tasks has the ids.")
            if (await _task(session, name)).type != "agent":
                raise ValueError(f"{name} is a command, not an agent.")
            if verb == "open":
                return await session.export("markdown", child=name)
            return _answer(await session.children.send(name, text))
        if verb:
            return _in_full(name := type_named(verb, types), types[name])
        return columns(
            (name, *_terms(kind), _first_sentence(kind.description)) for name, kind in types.items()
        )

    @table.add("tasks", task_arguments, usage="[output ID|stop ID]")
    async def tasks(session: Session, argument: str) -> str:
        """List sub-agents and background commands, or `output ID` or `stop ID`."""
        verb, name = split(argument)
        if not verb:
            members = (await core_of(session).conversation()).children
            rows = (
                _row(task, members[task.id][0] if task.type == "agent" else None)
                for task in await _listed(session)
            )
            return columns(rows, "There are none.")
        if verb not in ("output", "stop") or not name:
            raise ValueError("Use /tasks, /tasks output ID or /tasks stop ID.")
        if verb == "stop" and _is_going(await _task(session, name)):
            await session.tasks.stop(name)
        title = f"[{name}: {_state(task := await _task(session, name))}]"
        if verb == "stop":
            return title
        return f"{title}\n{await _output(session, task)}".rstrip()


async def _listed(session: Session) -> Sequence[TaskInfo]:
    return sorted(await session.tasks.list(), key=lambda task: not _is_going(task))


async def _task(session: Session, name: str) -> TaskInfo:
    for task in await session.tasks.list():
        if task.id == name:
            return task
    raise LookupError(f"There is no task {one_line(name, 80)!r}. /tasks lists them.")


async def _output(session: Session, task: TaskInfo) -> str:
    """It takes nothing from the model, which is still given all that it has not read."""
    if task.type == "command":
        text = await session.tasks.output(task.id)
    elif _is_going(task):
        text = await session.export("markdown", child=task.id, turns=1)
    else:
        return await session.tasks.output(task.id)
    cut = f"[Only the last {_OUTPUT_CHARS:,} characters are shown.]\n"
    return cut * (len(text) > _OUTPUT_CHARS) + text[-_OUTPUT_CHARS:]


def _is_going(task: TaskInfo) -> bool:
    return task.status in ("running", "awaiting_input")


def _state(task: TaskInfo) -> str:
    has_exited = task.exit_code is not None and task.status != "stopped"
    return f"exited with {task.exit_code}" if has_exited else task.status


def _row(task: TaskInfo, member: Member | None) -> Sequence[str]:
    state = _state(task)
    if member is not None and task.status == "failed":
        state = str(member.stop_reason)
    if member is not None and member.is_unread:
        state += ", report not delivered"
    return task.id, member.type if member else "shell", state, one_line(task.title, 80)


def _answer(child: ChildInfo) -> str:
    if child.status != "finished":
        return f"{child.id} is at work, and gets your message at its next turn."
    return f"[{child.id}: {child.stop_reason}]\n{child.report}".strip()


def _terms(kind: AgentType) -> tuple[str, str]:
    return kind.model or "", f"{kind.max_turns} turns" if kind.max_turns else ""


def _first_sentence(text: str) -> str:
    return re.split(r"(?<=[.!?]) ", one_line(text, 200), maxsplit=1)[0]


def _in_full(name: str, kind: AgentType) -> str:
    tools = "the session's" if kind.tools is None else ", ".join(kind.tools) or "none"
    terms = [
        ("Model", kind.model or "the session's"),
        ("Turns", kind.max_turns or "the session's limit"),
        ("Tools", tools + ", for reading only" * kind.read_only),
    ]
    return "\n\n".join(
        [
            f"{name}{' (built in)' * is_shipped(name)}\n{columns(terms)}",
            f"Description, which the parent chooses by:\n{kind.description}",
            f"Briefing, which the child is given:\n{kind.briefing or '(none)'}",
        ]
    )
