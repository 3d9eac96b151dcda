"""Tools that the vendor runs, as each format declares them."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic_core import to_json

from andy_engine.llm.errors import ProviderError

ProviderTool = str | Mapping[str, Any]
_WEB_SEARCH: dict[str, Mapping[str, Any]] = {
    "openai": {"type": "web_search"},
    "anthropic": {"type": "web_search_20250305", "name": "web_search"},
    "gemini": {"googleSearch": {}},
}
_RUN_BY_THE_CALLER = re.compile(
    r"function|custom$|computer|bash_|text_editor|memory_|local_shell|apply_patch"
)
_USUAL_SEARCHES = 5


def checked(tools: Iterable[ProviderTool]) -> tuple[ProviderTool, ...]:
    tools = (tools,) if isinstance(tools, str | Mapping) else tuple(tools)
    for tool in tools:
        if tool != "web_search" and not (isinstance(tool, Mapping) and tool):
            raise ValueError('provider_tools holds "web_search", or dicts in the vendor\'s format.')
        if _RUN_BY_THE_CALLER.match(_kind(tool)) or "input_schema" in tool:
            raise ValueError(f"The vendor does not run {_kind(tool)!r}. Write it as a @tool.")
    to_json(tools)
    return tools


def declared(tools: Iterable[ProviderTool], format: str) -> bytes:
    """A web search with no options suits any vendor, so a fallback keeps it."""
    encoded = []
    for tool in tools:
        if format not in _WEB_SEARCH:
            fix = "they need provider='openai', 'anthropic' or 'gemini'"
            raise ProviderError(f"provider_tools cannot go this way: {fix}", kind="rejected")
        if _format_of(tool) != format and not _is_plain_search(tool):
            fix = f"which is not in the format of provider={format!r}"
            raise ProviderError(f"provider_tools has {_kind(tool)!r}, {fix}", kind="rejected")
        encoded.append(to_json(tool if _format_of(tool) == format else _WEB_SEARCH[format]))
    return b",".join(encoded)


def likely_searches(tools: Iterable[ProviderTool]) -> int:
    """What a request reserves fees for."""
    limits = (
        t.get("max_uses") if isinstance(t, Mapping) else None for t in filter(_searches, tools)
    )
    return sum(limit or _USUAL_SEARCHES for limit in limits)


def _kind(tool: ProviderTool) -> str:
    return tool if isinstance(tool, str) else str(tool.get("type") or next(iter(tool)))


def _searches(tool: ProviderTool) -> bool:
    return bool(re.match("web_search|google_?[sS]earch", _kind(tool)))


def _is_plain_search(tool: ProviderTool) -> bool:
    options = (
        () if isinstance(tool, str) else (v for k, v in tool.items() if k not in ("type", "name"))
    )
    return _searches(tool) and not any(options)


def _format_of(tool: ProviderTool) -> str | None:
    if isinstance(tool, str):
        return None
    if "type" not in tool:
        return "gemini"
    return "anthropic" if re.search(r"_\d{8}$|^mcp_toolset", _kind(tool)) else "openai"
