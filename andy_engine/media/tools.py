"""A verb as a tool, whose files pass the gate."""

import asyncio
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from andy_engine.journal.entries import CallParked
from andy_engine.media.jobs import File, MediaError
from andy_engine.media.running import Verb
from andy_engine.runtime.run import RunToolContext, run_of
from andy_tools.access import Access
from andy_tools.builtin.common import cleared
from andy_tools.context import ToolContext, state_of
from andy_tools.results import ToolError, ToolResult, failure
from andy_tools.support.atomic import write_atomically
from andy_tools.tool import Tool

MAX_INPUT_BYTES = 100_000_000


def tool_of(verb: Verb) -> Tool:
    inputs, saves = verb.backend.inputs, not verb.backend.gives_text
    files = [name for name, given in inputs.items() if given.type == "file"]

    def accesses(arguments: Mapping[str, Any]) -> list[Access]:
        reads = [Access("read", arguments[name]) for name in files if name in arguments]
        writes = [Access("write", arguments["path"])] if saves else []
        # Sending a file away is more than reading it, so it asks as the network does.
        return [
            *reads,
            *writes,
            *[Access("network", f"the service behind {verb.name}")] * bool(reads),
        ]

    async def call(context: ToolContext, **arguments: Any) -> ToolResult:
        run = run_of(context) if isinstance(context, RunToolContext) else None
        job, path = (state_of(context).parked or {}).get("job"), arguments.pop("path", "")

        async def remember(job: str) -> None:
            """After a crash the call carries on from here, and does not submit again."""
            if run is not None:
                run.record(CallParked(context.call_key, {"job": job}))
                await run.commit()

        if saves:
            with cleared(context, "write", path) as real:
                if real.exists() and job is None:
                    raise ToolError(f"{path} exists. Choose another name.")
                real.parent.mkdir(parents=True, exist_ok=True)
        for name in arguments.keys() & files if job is None else ():
            with cleared(context, "read", arguments[name]) as real:
                arguments[name] = await asyncio.to_thread(read_input, real)
        sink = run and run.conversation.root.sink
        try:
            result = await verb.run(
                arguments,
                on_progress=context.report_progress,
                job=job,
                remember=remember,
                keeps_job=lambda: bool(sink and sink.is_leaving),
            )
        except MediaError as error:
            return failure(str(error), outcome_unknown=error.outcome_unknown)
        if not saves:
            return ToolResult(result.text)
        with cleared(context, "write", path) as real:
            if real.exists():  # someone has made it in the meantime
                path = str(Path(path).with_stem(f"{Path(path).stem}-{context.call_key[-6:]}"))
        with cleared(context, "write", path) as real:
            await asyncio.to_thread(write_atomically, real, result.data)
        return ToolResult(
            f"Saved {path} ({len(result.data):,} bytes).", metadata={"files": [str(real)]}
        )

    return Tool(
        call,
        name=verb.name,
        description=verb.backend.description,
        parameters=schema_of(verb, saves),
        timeout=math.inf,
        _accesses=accesses,
        _uses_network=True,
    )


def schema_of(verb: Verb, saves: bool) -> dict[str, Any]:
    fields, required = {}, []
    for name, (kind, note, is_required) in verb.backend.inputs.items():
        note = f"A file's path. {note}".strip() if kind == "file" else note
        fields[name] = {"type": "string" if kind == "file" else kind} | (
            {"description": note} if note else {}
        )
        required += [name] * is_required
    if saves:
        fields["path"] = {"type": "string", "description": "A new file to save it in."}
    return {
        "properties": fields,
        "required": required + ["path"] * saves,
        "additionalProperties": False,
    }


def read_input(path: Path) -> File:
    if not path.is_file() or path.stat().st_size > MAX_INPUT_BYTES:
        raise ValueError(f"{path.name} must be a file of at most {MAX_INPUT_BYTES:,} bytes.")
    return File(path.name, path.read_bytes())
