"""A front end's real client in Node, which a test drives one expression at a time."""

import asyncio
import base64
import json
import os
import shutil
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from andy_engine import ProviderError
from andy_engine.testing import ScriptedProvider
from andy_tools import tool
from tests.support.agents import PNG
from tests.support.needs import NODE_MODULES, need, npm_package

IMAGE = base64.b64encode(PNG).decode()
_QUIET = {"COPILOTKIT_TELEMETRY_DISABLED": "true", "DO_NOT_TRACK": "1"}


@asynccontextmanager
async def opened(script, package, url, user="ada"):
    """Leaving it drops the page's connections, as closing a tab does."""
    npm_package(package)
    node = await asyncio.create_subprocess_exec(
        *(need(shutil.which("node"), "Node"), Path(__file__).with_name(script), url, user),
        env=os.environ | _QUIET | {"NODE_PATH": str(NODE_MODULES)},
        stdin=-1,
        stdout=-1,
    )

    async def evaluate(expression):
        node.stdin.write(json.dumps(expression).encode() + b"\n")
        async with asyncio.timeout(30):
            reply = json.loads(await node.stdout.readline())
        assert "thrown" not in reply, reply["thrown"]
        return reply.get("value")

    try:
        yield evaluate
    finally:
        with suppress(ProcessLookupError):
            node.kill()
        await node.communicate()


class Stumbling(ScriptedProvider):
    """Its second reply breaks off once."""

    async def complete(self, request, deltas=None):
        if len(self.requests) == 1 and not hasattr(self, "has_stumbled"):
            self.has_stumbled = deltas.text("Wrong")
            raise ProviderError("overloaded", status=503)
        return await super().complete(request, deltas)


def mailer(sent, **options):
    def mail(to: str):
        sent.append(to)
        return f"Sent to {to}."

    return tool(mail, **options)
