import json
import shlex
import subprocess
import sys
from contextlib import AsyncExitStack, ExitStack
from pathlib import Path

import pytest

from andy_engine import AndyContainer, Settings
from andy_engine.testing import ScriptedProvider
from tests.support.warm import warm_python

SUPPORT = Path(__file__).parents[1] / "support"


class RawServer:
    def __init__(self, file, stack, tools, plan):
        self._file, self._stack, self._port = file, stack, "0"
        self.stdio = {
            "command": sys.executable,
            "args": ["-S", str(SUPPORT / "raw_mcp.py"), str(file)],
        }
        self.line = shlex.join([sys.executable, *self.stdio["args"]])
        self.plan(*tools, **plan)

    def plan(self, *tools, **plan):
        described = [
            {"name": t, "inputSchema": {"type": "object"}} if isinstance(t, str) else t
            for t in tools
        ]
        self._file.with_suffix(".new").write_text(json.dumps({"tools": described, **plan}))
        self._file.with_suffix(".new").replace(self._file)

    def listen(self):
        command = [sys.executable, *self.stdio["args"], self._port]
        self.process = self._stack.enter_context(
            subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        )
        self._stack.callback(self.process.kill)
        self._port = self.process.stdout.readline().strip()
        return {"url": f"http://127.0.0.1:{self._port}/mcp"}

    def stop(self):
        self.process.kill()
        self.process.wait()

    @property
    def log(self):
        log = self._file.with_suffix(".log")
        return log.read_text().splitlines() if log.exists() else []

    @property
    def pids(self):
        return [int(line.split()[1]) for line in self.log if line.startswith("start")]


@pytest.fixture
def raw(tmp_path):
    made = []
    with ExitStack() as stack:

        def make(*tools, **plan):
            made.append(RawServer(tmp_path / f"plan{len(made)}.json", stack, tools, plan))
            return made[-1]

        yield make


@pytest.fixture
def sdk_server(tmp_path):
    def entry(*flags):
        python, *options = warm_python()
        return {
            "command": python,
            "args": [*options, str(SUPPORT / "sdk_mcp.py"), str(tmp_path / "sdk.log"), *flags],
        }

    return entry


@pytest.fixture
async def host():
    """Starts a container on some servers. Its `use` calls a tool as a model would."""
    async with AsyncExitStack() as stack:

        async def start(servers, steps=(), *, settings=None, permissions=None, **overrides):
            chosen = Settings(
                mcp_config={"mcpServers": servers},
                permissions={"allow": ["*"]} if permissions is None else permissions,
                **settings or {},
            )
            container = AndyContainer(
                settings=chosen, llm_provider=ScriptedProvider(steps), **overrides
            )
            await stack.enter_async_context(container.lifespan())
            container.use = lambda name, /, **arguments: container.tool_executor().execute(
                name, arguments
            )
            return container

        yield start
