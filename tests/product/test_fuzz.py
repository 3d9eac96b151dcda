"""Every parser of ours gives a result or a clear error. FUZZ_EXAMPLES=5000 looks harder."""

import asyncio
import json
import os
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import example, given, settings, strategies as st

from andy_engine import AndyContainer, Settings, SettingsError, TranscriptError
from andy_tools import BuiltinTools, Permissions, ToolExecutor, ToolRegistry
from andy_tools.mcp import McpError
from andy_tools.plugins import PluginError
from tests.support.agents import assert_paired, assert_round_trips, look, scripted
from tests.support.server import ModelServer, Raw
from tests.support.wire import OpenAI, Say, sse

fuzzing = settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", 100)))
DEEP = "[" * 100_000
SCALARS = st.sampled_from([None, True, -1, 0, 2, 10**30, 1.5, "", "x", "{}", "\0", "\ud800"])
VALUES = st.recursive(
    SCALARS, lambda v: st.lists(v, max_size=2) | st.dictionaries(st.just("type"), v), max_leaves=3
)


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@st.composite
def damaged(draw, document):
    """A valid document with a few of its parts replaced, dropped, or copied from elsewhere."""
    root = json.loads(json.dumps(document))
    for _ in range(draw(st.integers(1, 3))):
        if found := list(places(root)):
            (parent, key), (other, other_key) = (
                found[draw(st.integers(0, len(found) - 1))] for _ in range(2)
            )
            copied = json.loads(json.dumps(other[other_key]))
            if (new := draw(st.just(...) | st.just(copied) | VALUES)) is ...:
                del parent[key]
            else:
                parent[key] = new
    return root


@st.composite
def mangled(draw, text):
    """The bytes of a valid file, with a few stretches replaced."""
    data = bytearray(text.encode())
    pieces = st.sampled_from(
        [b"", b"\xff\xfe", b"${", b"1e999", *(bytes([c]) for c in b"\0\n\r\"'[]{}=:,.#*&!-\\")]
    )
    for _ in range(draw(st.integers(1, 4))):
        start = draw(st.integers(0, len(data)))
        data[start : start + draw(st.integers(0, 8))] = draw(pieces)
    return bytes(data)


REPLY = Say("Hi", [("a", "look", {"key": 1}), ("b", "look", "")], thinking="Hm")
CHUNKS = [json.loads(event[6:]) for event in list(OpenAI.events(REPLY))[:-1]]
STREAM = "".join(OpenAI.events(REPLY))


@fuzzing
@given(
    damaged(CHUNKS).map(lambda chunks: "".join(sse(json.dumps(c)) for c in chunks).encode())
    | damaged(OpenAI.whole(REPLY)).map(lambda whole: json.dumps(whole).encode())
    | mangled(STREAM)
)
@example(sse(DEEP).encode())
def test_streams(body):
    async def run():
        async with ModelServer() as server:
            kind = "application/json" if body[:1] == b"{" else "text/event-stream"
            server.script(Raw([body], content_type=kind))
            server.always = "Done."
            chosen = Settings(model="m", base_url=server.url, max_retries=0)
            async with (container := AndyContainer(settings=chosen, tools=[look])).lifespan():
                agent = container.agent()
                result = [event async for event in agent.stream("Go")][-1].result
        assert result.stop_reason in ("completed", "provider_error"), repr(result.error)
        assert server.rejections == []
        assert_round_trips(agent)

    asyncio.run(run())


TRANSCRIPT = (Path(__file__).parents[1] / "sessions/fixtures/transcript-v1.json").read_text()


@fuzzing
@given(damaged(json.loads(TRANSCRIPT)).map(json.dumps))
@example(DEEP)
def test_transcripts(text):
    agent, llm = scripted(["Done."], enable_planning=True)
    before = agent.export_transcript()
    try:
        agent.restore_transcript(text)
    except TranscriptError:
        assert agent.export_transcript() == before
        return
    asyncio.run(agent.compact())
    result = agent.process_message_sync("Go on")
    assert result.success, repr(result.error)
    assert_paired(llm.requests[0])


class Started(BaseException):
    pass


def is_allowed(permissions, name, **arguments):
    async def stop(_):
        raise Started

    async def attempt():
        registry = ToolRegistry(BuiltinTools(["*"]).tools)
        executor = ToolExecutor(registry, permissions=permissions, data_directory=Path("data"))
        try:
            result = await executor.execute(name, arguments, on_start=stop)
        except Started:
            return True
        assert result.is_error
        return False

    return asyncio.run(attempt())


def text_of(*words):
    return st.lists(st.sampled_from(words), max_size=14).map("".join)


@fuzzing
@given(
    st.sampled_from(["run_shell", "read_file", "web_fetch", "*", ""]),
    text_of("**", "..", "~", "domain:", "é", *"*/\\[]{},()!?.a \0\n"),
)
@example("read_file", "*a" * 900 + "b")
@example("read_file", "{a,b}" * 200)
def test_rules(name, pattern):
    try:
        permissions = Permissions(deny=[f"{name}({pattern})"], allow=["*"])
    except ValueError as error:
        assert "rule" in str(error)
        return
    is_allowed(permissions, "read_file", path="a" * 200)
    is_allowed(permissions, "run_shell", command="a" * 200)
    is_allowed(permissions, "web_fetch", url="http://127.0.0.1/a")


SHELL = text_of(
    "ls",
    "cat",
    "a",
    "-l",
    "$(",
    "${",
    "<(",
    "<<",
    "&&",
    "bash -c ",
    "cd ",
    "x=",
    "é",
    *" \t\n\r;|&<>(){}'\"`\\$#*~!\0",
)


@fuzzing
@given(SHELL, SHELL)
@example("$(" * 5000, ")" * 5000)
@example("(" * 9000, "")
@example("ls | " * 500, "")
def test_shell_analysis(before, after):
    """Nothing is run. A command that writes, on a line of its own, is never waved through."""
    trusted = Permissions(trusted=True)
    is_allowed(trusted, "run_shell", command=before + after)
    if not {*"'\"\\"} & {*before} and "<<" not in before:
        assert not is_allowed(trusted, "run_shell", command=f"{before}\nchmod 0 a\n{after}")


TOML = """model = "fast"
max_retries = 2
skills = false
[models.fast]
model = "m"
base_url = "http://127.0.0.1:1/v1"
overflow_patterns = ["too long"]
prices = {input = 1, output = 2.5}
[permissions]
allow = ["read_file(a/**)"]
"""
DOTENV = (
    'ANDY_MODEL=m\nexport ANDY_MODELS__A__MODEL="x"\nANDY_BUILTIN_TOOLS=["grep"]\nKEY=${HOME}\n'
)


@pytest.mark.filterwarnings("ignore:ANDY_")
@fuzzing
@given(mangled(TOML), st.just(b"") | mangled(DOTENV))
@example(f"a = {DEEP}".encode(), b"")
@example(b"", f"ANDY_MODELS={DEEP}".encode())
def test_settings_files(toml, dotenv):
    Path("andy.toml").write_bytes(toml)
    Path(".env").write_bytes(dotenv)
    try:
        assert Settings().max_retries >= 0
    except SettingsError as error:
        assert 10 < len(str(error)) < 2000


SERVER = {"command": "x", "args": ["${NO:-a}"], "env": {"A": "b"}, "timeout": 5}
SERVERS = {"a": SERVER, "b": {"url": "http://127.0.0.1:1", "headers": {"A": "b"}, "oauth": {}}}


@fuzzing
@given(
    damaged({"mcpServers": SERVERS}).map(lambda d: json.dumps(d).encode())
    | mangled("// ours\n" + json.dumps({"servers": SERVERS}))
)
@example(DEEP.encode())
def test_mcp_json(data):
    """The file is read with the connections made but not started, so nothing is run or reached."""
    from andy_tools.mcp.config import read

    Path("mcp.json").write_bytes(data)
    with suppress(McpError):
        for entry in read([Path("mcp.json")], Path.cwd(), {}).values():
            assert entry.config or entry.problem


@fuzzing
@given(
    mangled("---\nname: a\ndescription: &x Does it\nmetadata: {k: *x}\n---\nBody\n"),
    mangled('name = "calc"\ntools = ["double"]\nentry = "plugin:tools"\n'),
)
@example(f"---\nname: {DEEP[:9000]}\n---\n".encode(), f"name = {DEEP}".encode())
def test_skills_and_plugin_manifests(skill, manifest):
    Path("skills/a").mkdir(parents=True, exist_ok=True)
    Path("skills/a/SKILL.md").write_bytes(skill)
    Path("skills/a/andy-plugin.toml").write_bytes(manifest)
    container = AndyContainer(settings=Settings(skills=["skills"]))
    assert list(container.skills()) or container.skills().skipped
    with suppress(PluginError):
        assert container.plugins().inspect("skills/a").digest
