import json
import re
from pathlib import Path

import pytest

from andy_engine import AndyContainer, Settings
from andy_tools import ToolRegistry
from andy_tools.mcp import McpConnections, McpError


async def status_of(text, encoding="utf-8"):
    Path("mcp.json").write_bytes(text.encode(encoding))
    async with McpConnections("mcp.json", ToolRegistry()) as mcp:
        return mcp.status


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("key", ["mcpServers", "servers", "MCPServers"])
async def test_files_are_read_as_people_write_them(raw, monkeypatch, key, encoding):
    entry = raw("a//b,}").stdio
    monkeypatch.setenv("PROGRAM", entry["command"])
    text = f"""// Ours
    {{ "inputs": [], "{key}": {{ /* a "block" */
        "s": {{"Command": "${{env:PROGRAM}}", "args": {json.dumps(entry["args"])},
              "description": "http://x/*,}}", "cwd": "${{NOWHERE:-.}}",
              "autoApprove": [], }}, // end
    }}, }}"""
    assert (await status_of(text.replace("\n", "\r\n"), encoding))["s"].state == "ready"


@pytest.mark.parametrize(
    "text, message",
    [
        (
            '{\n // c\n "servers": {"a": {"url": "x" "b": 1}}}',
            "mcp.json, line 3, column 31: Expecting ','",
        ),
        ("[]", "mcp.json: it must be an object"),
        ('{"mcpServer": {"a": {}}}', 'no "mcpServers" or "servers"'),
        ('{"servers": []}', "mcp.json: servers: it must be an object"),
        ('{"servers": {"a": {}, "a": {}}}', "'a' is there twice"),
        ('{"servers": {"a b": {"url": "http://a"}, "a_b": {}}}', "servers.a_b: another server"),
        ('{"servers": {"a": {"required": true}}}', 'servers.a: needs either "command" or "url"'),
        ("[" * 100_000, "nested too deeply"),
        (" " * 1_000_001, "over 1,000,000 bytes"),
    ],
    ids=lambda value: value[:30],
)
async def test_a_malformed_file_is_refused_with_the_place_and_the_cause(text, message):
    with pytest.raises(McpError, match=re.escape(message)):
        await status_of(text)


@pytest.mark.parametrize(
    "entry, reason",
    [
        ({"command": "x", "args": "-y"}, "a.args: Input should be a valid list"),
        ({"comand": "x"}, "a: 'comand' is not a setting. Did you mean 'command'?"),
        ({"url": "localhost:80"}, 'a: "url" must start with http'),
        ({"type": "stdio", "url": "http://a"}, 'a: type "stdio" needs "command"'),
        (
            {"url": "http://a", "headers": {"K": "secret\r\nX: y"}},
            "a: header 'K' holds a line break",
        ),
        ({"command": "${input:key}"}, "a: ${input:key} needs an editor"),
        ({"url": "http://a", "oauth": {"clientSecret": "secret"}}, "a.oauth: clientSecret needs"),
        ("npx server", "a: must be an object"),
    ],
)
async def test_a_wrong_entry_fails_only_its_own_server(entry, reason):
    with pytest.warns(UserWarning, match="left out"):
        status = await status_of(json.dumps({"mcpServers": {"a": entry}}))
    assert status["a"].state == "failed" and f"mcp.json: mcpServers.{reason}" in status["a"].reason
    assert "secret" not in status["a"].reason


async def test_a_missing_file_is_named(monkeypatch):
    monkeypatch.setenv("ANDY_MCP_CONFIG", "absent.json")
    with pytest.raises(McpError, match=r"absent\.json: it cannot be read"):
        await AndyContainer().lifespan().__aenter__()


async def test_a_later_source_replaces_an_earlier_server(raw):
    Path("user.json").write_text(
        json.dumps({"servers": {"a": raw("old").stdio, "b": raw("b").stdio}})
    )
    container = AndyContainer(settings=Settings(mcp_config=["user.json", {"a": raw("new").stdio}]))
    async with container.lifespan():
        assert {tool.name for tool in container.tool_registry()} == {"a_new", "b_b"}
