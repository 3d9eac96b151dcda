"""One goal, with the answer on stdout and progress on stderr."""

import asyncio
import inspect
import json
import select
import shlex
import signal
import sys
from collections.abc import Coroutine
from dataclasses import asdict
from datetime import datetime
from typing import Any

from andy_engine import ContinuationProgress, Event, SessionBusyError, SimpleAgentResult
from andy_engine.cli import showing
from andy_engine.cli.choices import COMPLETED, INTERRUPTED, STOPPED, Choices, UsageError
from andy_engine.cli.setup import Launch
from andy_engine.sessions import Expansion, Session
from andy_tools import PermissionRequest, Question, Refuse

MAX_INPUT_BYTES = 10_000_000
_PATIENCE_SECONDS = 3


async def answer(choices: Choices, goal: str, form: str) -> int:
    setup = Launch(choices)
    setup.warn_of_ignored_files()
    container = setup.container()
    if container.prompt() is None:
        container.prompt.override(_nobody)
    if not goal.startswith("/"):
        setup.require_model()
    if not (goal := goal.strip()) + (piped := _piped()):
        raise UsageError("There is nothing to do. Pass -p GOAL, or pipe some text in.")

    async with container.lifespan():
        session = await setup.session(container)
        for server in container.mcp().status.values():
            if server.reason:
                _say(server.reason)
        results: list[SimpleAgentResult] = []

        def hear(event: Event) -> None:
            if isinstance(event, ContinuationProgress) and event.result and not event.origin:
                results.append(event.result)
            if form == "events":
                print(json.dumps({**event.to_dict(), "session_id": session.id}), flush=True)
            else:
                _show(event, choices.log_level)

        session.events.subscribe(hear)

        async def work() -> str:
            text = goal
            if problem := showing.misspelt(goal, sessions := container.sessions()):
                raise UsageError(problem)
            if found := sessions.commands.match(goal):  # piped text is never its argument
                said = found[0].handler(session, found[1])
                said = await said if inspect.isawaitable(said) else said
                if isinstance(said, Refuse):
                    raise UsageError(said.reason)
                if not isinstance(said, Expansion):
                    return said or ""
                text = said.text
            setup.require_model()
            await _ask(session, "\n\n".join(filter(None, [text, piped])))
            return ""

        output, was_interrupted = await _until_signal(session, work())

    if not results:
        print(showing.visible(output) if form == "text" else json.dumps({"output": output}))
        return INTERRUPTED if was_interrupted else COMPLETED
    result = results[-1]
    if form == "json":
        print(json.dumps({**result.to_dict(), "session_id": session.id}))
    elif form == "text" and result.response and not result.provider_error:
        print(showing.visible(result.response))
    if not result.success or (choices.log_level != "quiet" and form != "events"):
        _say(f"{showing.ending(result)}\nGo on with: andy -r {session.id[:8]}")
    return INTERRUPTED if was_interrupted else COMPLETED if result.success else STOPPED


async def list_sessions(choices: Choices, everywhere: bool, as_json: bool) -> int:
    container = (setup := Launch(choices)).container(with_tools=False)
    async with container.lifespan():
        folder = None if everywhere else container.settings().working_directory or setup.folder
        for info in await container.sessions().list(None, folder=folder):
            when = f"{datetime.fromtimestamp(info.updated):%Y-%m-%d %H:%M}"
            if info.title and as_json:
                print(json.dumps(asdict(info)))
            elif info.title:
                cells = [info.id, when, info.status, *[info.folder or ""] * everywhere, info.title]
                print(*(showing.brief(cell, 500) for cell in cells), sep="\t")
    return COMPLETED


async def _ask(session: Session, text: str) -> None:
    if (await session.state()).status == "running":
        raise UsageError("That session has a run going in another process.")
    try:
        receipt = await session.submit(text, commands=False)
    except SessionBusyError as problem:
        raise UsageError(str(problem)) from None
    await receipt.result()


async def _until_signal(session: Session, work: Coroutine[Any, Any, str]) -> tuple[str, bool]:
    working, loop = asyncio.create_task(work), asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, working.cancel)
    await asyncio.wait([working])
    if working.cancelled():
        await session.cancel()
        return "", True
    return working.result(), False


def _piped() -> str:
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    if not select.select([sys.stdin], [], [], _PATIENCE_SECONDS)[0]:
        _say("andy: waiting for standard input. If there is none, add </dev/null.")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # asyncio's would wait for the read
    if len(data := sys.stdin.buffer.read(MAX_INPUT_BYTES + 1)) > MAX_INPUT_BYTES:
        raise UsageError(
            f"The input is over {MAX_INPUT_BYTES:,} bytes. Save it, and name the file."
        )
    encoding = "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    return data.decode(encoding, "replace").strip()


def _nobody(asked: PermissionRequest | Question) -> Refuse:
    flags = "".join(f" --allow {shlex.quote(rule)}" for rule in getattr(asked, "always_rules", ()))
    return Refuse("Nobody is there to ask." + (f" It can be allowed with{flags}" if flags else ""))


def _show(event: Event, level: str) -> None:
    if level == "quiet":
        return
    if event.kind == "tool_called" and event.call.name != "update_plan":
        _say(showing.tool_line(event, is_verbose=level == "verbose"))
    elif event.kind == "plan_changed" and not event.origin:
        _say("\n".join(showing.plan_lines(event.plan)))
    elif event.kind == "attempt_discarded" and event.retry_in is not None:
        _say(f"Trying again: {event.error}")
    elif event.kind == "checkpoint_created" or (
        event.kind == "model_called" and level == "verbose"
    ):
        _say(f"{showing.whose(event.origin)}{event.kind}")


def _say(text: str) -> None:
    print(showing.visible(text), file=sys.stderr, flush=True)
