"""The tutorial, followed as a reader follows it: save each file, run each command, compare."""

import doctest
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx

from tests.support.manual import TUTORIAL, save
from tests.support.needs import need

SERVERS = ("uvicorn", "andy inspect")


def start(command, stack):
    """Return the address that a server prints. It takes any free port, and not the page's."""
    server = subprocess.Popen(
        shlex.split(command.replace("8000", "0")),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    stack.enter_context(server)
    stack.callback(server.terminate)
    return next(found[0] for line in server.stdout if (found := re.search(r"http://\S+", line)))


def test_every_step_prints_what_the_page_shows(monkeypatch):
    need(shutil.which("curl"), "curl")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", TUTORIAL.read_text(), re.DOTALL | re.MULTILINE)
    address = ""
    with ExitStack() as stack:
        for language, text in blocks:
            if language in ("python", "toml"):
                save(text)
            for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", text, re.MULTILINE):
                if command.startswith(SERVERS):
                    address = start(command, stack)
                    continue
                words = shlex.split(command.replace("localhost:8000", address))
                done = subprocess.run(words, capture_output=True, text=True)
                printed = done.stderr + done.stdout
                is_same = doctest.OutputChecker().check_output(
                    shown.strip(), printed.strip(), doctest.ELLIPSIS
                )
                assert is_same, f"$ {command}\n{printed}"

        with httpx.Client(follow_redirects=True) as browser:
            page = browser.get(address).raise_for_status()
            listed = browser.get(page.url.join("api/sessions")).raise_for_status().text
        assert all(name in listed for name in ("ticket-1", "ada", "bob"))
