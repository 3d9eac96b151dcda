"""Between MCP's content blocks and a ToolResult."""

import base64
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote

from pydantic_core import from_json, to_json

from andy_tools.attachments import Attachment, File, Image, apart
from andy_tools.results import ToolResult, attachments_in

Json = Mapping[str, Any]


def from_call(raw: Json) -> ToolResult:
    texts, attached = _read(raw.get("content", ()))
    data = raw.get("structuredContent")
    if data is not None and not _is_repeated(data, texts):
        texts.append(to_json(data).decode())
    text, is_error = "\n".join(texts), raw.get("isError", False)
    if is_error and not text.lower().startswith("error"):
        text = f"Error: {text or 'the server gave no reason.'}"
    images, files = apart(attached)
    return ToolResult(text, images=images, files=files, is_error=is_error, metadata={"mcp": raw})


def from_resource(raw: Json) -> ToolResult:
    texts, attached = _read({"type": "resource", "resource": item} for item in raw["contents"])
    images, files = apart(attached)
    return ToolResult("\n".join(texts), images=images, files=files, metadata={"mcp": raw})


def to_call(result: ToolResult) -> dict[str, Any]:
    blocks = [*map(_block, attachments_in(result))]
    if result.text or not blocks:
        blocks.insert(0, {"type": "text", "text": result.text})
    raw: dict[str, Any] = {"content": blocks, "isError": result.is_error}
    if result.text.startswith("{") and not result.is_error:
        with suppress(ValueError):
            raw["structuredContent"] = from_json(result.text, allow_inf_nan=False)
    return raw


def _block(each: Attachment) -> Json:
    family, data = each.media_type.partition("/")[0], base64.b64encode(each.data).decode()
    if isinstance(each, Image) or family == "audio":
        return {"type": family, "mimeType": each.media_type, "data": data}
    uri = f"attachment:///{quote(each.name or 'file', safe='')}"
    return {"type": "resource", "resource": {"uri": uri, "mimeType": each.media_type, "blob": data}}


def _read(blocks: Iterable[Json]) -> tuple[list[str], list[Attachment]]:
    texts, attached = [], list[Attachment]()
    for block in blocks:
        item = block.get("resource", block)
        kind, data = item.get("mimeType") or "binary", item.get("data") or item.get("blob") or ""
        if "text" in item:
            texts.append(item["text"])
        elif block["type"] == "resource_link":
            texts.append(f"[Resource {item['uri']}: {item.get('description') or item['name']}]")
        elif kind not in ("binary", "application/octet-stream") or block["type"] == "image":
            try:
                decoded = base64.b64decode(data)
            except ValueError:
                texts.append(f"[{kind} data that is not valid base64]")
                continue
            if kind.startswith("text/"):
                texts.append(decoded.decode(errors="replace"))
            elif block["type"] == "image":
                attached.append(Image(decoded))
            else:
                name = unquote(str(item.get("uri", "")).rpartition("/")[2])
                attached.append(
                    Image(decoded) if kind.startswith("image/") else File(decoded, kind, name)
                )
        else:
            texts.append(f"[{len(data) * 3 // 4:,} bytes of {kind} data, which cannot be shown]")
    return texts, attached


def _is_repeated(data: object, texts: list[str]) -> bool:
    """Servers send their data twice, and SDKs wrap a plain value in an object with one key."""
    parsed: list[object] = []
    for text in texts:
        try:
            parsed.append(from_json(text))
        except ValueError:
            parsed.append(text)
    inner = next(iter(data.values())) if isinstance(data, dict) and len(data) == 1 else data
    return bool(texts) and (data in parsed or inner in (*parsed, *texts, parsed, texts))
