import subprocess
import sys

PROGRAM = """
import asyncio, os, select, signal, subprocess, sys
import httpx, platformdirs  # these and asyncio choose their own code by the platform's name

for name in "fchmod fchown fork getuid killpg setsid uname O_NOFOLLOW O_NONBLOCK".split():
    delattr(os, name)
del signal.SIGHUP, signal.SIGKILL, signal.SIGPIPE, select.poll
sys.modules |= dict.fromkeys(["fcntl", "grp", "pty", "pwd", "resource", "termios", "tty"])

from fastapi import FastAPI
from andy_engine import AndyContainer
from andy_engine.testing import ScriptedProvider
from andy_engine.web import create_router

async def main():
    container = AndyContainer(llm_provider=ScriptedProvider(["Hello."]))
    (app := FastAPI()).include_router(create_router(container, authenticate=lambda: "ada"))
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://app")
    async with app.router.lifespan_context(app), client:
        reply = await client.post("/sessions/s/messages?wait=true", json={"text": "Hi"})
        print(reply.json()["response"])

asyncio.run(main())
"""


def test_the_router_and_sqlite_need_no_name_that_only_posix_has():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert done.stdout == "Hello.\n", done.stderr
