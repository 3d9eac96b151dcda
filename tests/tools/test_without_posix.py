"""What works where Python lacks the POSIX names. It is an imitation of Windows, no more."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

RAW_SERVER = Path(__file__).parents[1] / "support/raw_mcp.py"
START = """
import asyncio, os, select, signal, sys
from pathlib import Path

for module, names in {
    os: "O_NOFOLLOW O_NONBLOCK O_PATH fchmod fchown killpg uname",
    select: "poll POLLIN",
    signal: "SIGHUP SIGKILL SIGPIPE",
}.items():
    for name in names.split():
        vars(module).pop(name, None)

from andy_tools import BuiltinTools, Permissions, ToolExecutor, ToolRegistry

registry = ToolRegistry(BuiltinTools().tools)
rules, data = Permissions(allow=["*"]), Path("../data")
executor = ToolExecutor(registry, permissions=rules, data_directory=data)

async def use(name, **arguments):
    print((await executor.execute(name, arguments)).text)
"""
FILES = """
async def main():
    await use("write_file", path="a.txt", content="one")
    await use("edit_file", path="a.txt", old_text="one", new_text="two")
    await use("copy_file", source="a.txt", destination="b.txt")
    await use("move_file", source="b.txt", destination="c.txt")
    await use("replace_in_files", pattern="two", replacement="three")
    await use("delete_file", path="a.txt")
    await use("grep", pattern="three")
    await use("read_file", path="c.txt")
    await use("run_shell", command="touch ran")
"""
MCP = """
from andy_tools.mcp import McpConnections

async def main():
    async with McpConnections({"s": {"command": sys.argv[1:]}}, registry):
        await use("s_echo")
"""
# It stays after its input has closed, so it has to be ended.
LINGERING = (
    "import runpy, sys, time; sys.argv.pop(0); "
    "runpy.run_path(sys.argv[0], run_name='__main__'); time.sleep(30)"
)


def lines_of(program, folder, *arguments):
    command = [sys.executable, "-c", f"{START}{program}asyncio.run(main())"]
    folder.mkdir()
    done = subprocess.run(
        [*command, *arguments], cwd=folder, capture_output=True, text=True, timeout=60, check=False
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


def test_the_file_tools_work_and_the_shell_says_that_it_cannot(tmp_path):
    *_, found, read, shell = lines_of(FILES, work := tmp_path / "work")
    assert (found, read) == ("c.txt:1:three", "three")
    assert "run_shell needs a POSIX system" in shell
    assert [path.name for path in work.iterdir()] == ["c.txt"]


def test_a_stdio_server_is_started_called_and_ended(tmp_path):
    plan = tmp_path / "plan.json"
    plan.write_text(json.dumps({"tools": [{"name": "echo", "inputSchema": {"type": "object"}}]}))
    server = [sys.executable, "-S", "-c", LINGERING, RAW_SERVER, plan]
    assert lines_of(MCP, tmp_path / "work", *server) == ['["echo", {}]']
    pid = int(plan.with_suffix(".log").read_text().split()[1])
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)
