"""Our events and messages, as an editor is told of them and as it sends them."""

import asyncio
import base64
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from acp import RequestError, schema

from andy_engine.events import types as events
from andy_engine.events.result import SimpleAgentResult
from andy_engine.journal.stop_reason import StopReason
from andy_tools.attachments import Attachment, File, Image, type_by_name
from andy_tools.builtin.edits import Edit
from andy_tools.context import state_of
from andy_tools.prompts import PermissionRequest
from andy_tools.support.text import one_line, shorten

_MAX_SHOWN_CHARS = 20_000
_MAX_COMPARED_CHARS = 1_000_000
_KINDS: dict[str, Any] = {
    **dict.fromkeys(("read_file", "list_directory"), "read"),
    **dict.fromkeys(
        ("write_file", "edit_file", "edit_notebook", "replace_in_files", "copy_file"), "edit"
    ),
    **dict.fromkeys(("glob", "grep", "web_search"), "search"),
    **dict.fromkeys(("http_request", "web_fetch"), "fetch"),
    "delete_file": "delete",
    "move_file": "move",
    "run_shell": "execute",
    "update_plan": "think",
}
_STOP_REASONS: dict[StopReason, Any] = {
    StopReason.COMPLETED: "end_turn",
    StopReason.CANCELLED: "cancelled",
    StopReason.CONTENT_FILTERED: "refusal",
    StopReason.CONTEXT_OVERFLOW: "max_tokens",
    StopReason.COST_BUDGET_EXCEEDED: "max_tokens",
    StopReason.OUTPUT_LIMIT_EXHAUSTED: "max_tokens",
    StopReason.TOKEN_BUDGET_EXCEEDED: "max_tokens",
}
_FAILURES = (StopReason.PROVIDER_ERROR, StopReason.EMPTY_RESPONSE, StopReason.ERROR)


def text(value: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(text=value)


def updates_of(
    event: events.Event, folder: Path, files: Sequence[Any] = (), *, is_replay: bool = False
) -> Iterator[Any]:
    """A child's calls are shown, since they may ask for permission. Its words are not.

    `files` are the `whole_files` of the call that the event ends.
    """
    is_own = not event.origin
    match event:
        case events.TextDelta() if is_own:
            yield schema.AgentMessageChunk(content=text(event.text))
        case events.ReasoningDelta() if is_own:
            yield schema.AgentThoughtChunk(content=text(event.text))
        case events.AttemptDiscarded() if is_own and event.retry_in is not None:
            yield schema.AgentMessageChunk(
                content=text("\n\n[That attempt failed. Trying again.]\n\n")
            )
        case events.MessageAdded() if is_own and is_replay:
            yield schema.UserMessageChunk(content=text(event.message.text))
        case events.ModelReplied(message=reply):
            if is_own and is_replay and reply.text:
                yield schema.AgentMessageChunk(content=text(reply.text))
            for call in reply.tool_calls:
                fields = described(call.name, json.loads(call.arguments), folder)
                yield schema.ToolCallStart(tool_call_id=call.key, status="pending", **fields)
        case events.ToolStarted():
            yield schema.ToolCallProgress(tool_call_id=event.call.key, status="in_progress")
        case events.ToolCalled(call=call, result=result):
            changes = result.metadata.get("diff") if call.name in _KINDS else None
            said = result.text if result.is_error or not changes else _fenced(changes)
            shown = schema.ContentToolCallContent(content=text(shorten(said, _MAX_SHOWN_CHARS)))
            yield schema.ToolCallProgress(
                tool_call_id=call.key,
                status="failed" if result.is_error else "completed",
                content=[*files, *([shown] if result.is_error or not files else [])],
            )
        case events.PlanChanged() if is_own:
            steps = (item for item in event.plan.items if item.status != "cancelled")
            given = ({"content": s.text, "priority": "medium", "status": s.status} for s in steps)
            entries = [schema.PlanEntry.model_validate(entry) for entry in given]
            yield schema.AgentPlanUpdate(entries=entries)
        case events.ContinuationProgress(stop_reason=StopReason() as reason) if is_own:
            if reason not in (StopReason.COMPLETED, StopReason.CANCELLED):
                yield schema.AgentMessageChunk(content=text(f"\n\n[Stopped: {reason}.]"))


def described(tool: str, given: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    subject = next((value for value in given.values() if isinstance(value, str)), "")
    fields = {
        "title": one_line(f"{tool} {subject}", 500),
        "kind": _KINDS.get(tool, "other"),
        "raw_input": dict(given),
    }
    if tool in _KINDS and isinstance(path := given.get("path"), str):
        fields["locations"] = [schema.ToolCallLocation(path=str(folder / path))]
        old, new = given.get("old_text"), given.get("new_text")
        if isinstance(old, str) and isinstance(new, str):
            fields["content"] = [
                schema.FileEditToolCallContent(path=str(folder / path), old_text=old, new_text=new)
            ]
    return fields


def whole_files(edits: Sequence[Edit], safe: Callable[[str], str]) -> list[Any]:
    """For the editor to compare. Nothing if they are too large, or one was not text."""
    size = sum(
        len(edit.after or b"") + len(edit.before.raw if edit.before else "") for edit in edits
    )
    if size > _MAX_COMPARED_CHARS or any(edit.is_opaque for edit in edits):
        return []
    return [
        schema.FileEditToolCallContent(
            path=str(edit.path),
            old_text=None if edit.is_new else safe(edit.old_text),
            new_text=safe(edit.new_text),
        )
        for edit in edits
    ]


async def proposed(asked: PermissionRequest) -> list[Any]:
    """What the call would do to files."""
    if (edits := state_of(asked.context).edits) is None:
        return []
    planned = await asyncio.to_thread(edits.planned, asked.arguments)
    if (files := whole_files(planned, edits.safe)) or not planned:
        return files
    return [schema.ContentToolCallContent(content=text(_fenced(await asked.diff())))]


def _fenced(changes: str) -> str:
    return f"````diff\n{changes}````"


def response_of(result: SimpleAgentResult) -> schema.PromptResponse:
    if result.stop_reason in _FAILURES:  # the protocol has no stop reason for a failure
        raise RequestError(-32603, str(result.provider_error or result.stop_reason))
    return schema.PromptResponse(
        stop_reason=_STOP_REASONS.get(result.stop_reason, "max_turn_requests")
    )


def message_of(blocks: Sequence[Any]) -> list[str | Attachment]:
    parts: list[str | Attachment] = []
    for block in blocks:
        match block:
            case schema.TextContentBlock():
                parts.append(block.text)
            case schema.ImageContentBlock():
                parts.append(Image(base64.b64decode(block.data)))
            case schema.ResourceContentBlock():
                parts.append(f"[See {block.uri}]")
            case schema.AudioContentBlock():
                parts.append(File(base64.b64decode(block.data), block.mime_type))
            case schema.EmbeddedResourceContentBlock(resource=resource):
                parts.append(_embedded(resource))
            case _:
                raise ValueError("A prompt may hold text, images, audio and resources.")
    return parts


def _embedded(resource: Any) -> str | File:
    name = resource.uri.rpartition("/")[2]
    if hasattr(resource, "blob") and (media_type := resource.mime_type or type_by_name(name)):
        return File(base64.b64decode(resource.blob), media_type, name)
    return f"[{resource.uri}]\n{getattr(resource, 'text', '(It is not text.)')}"
