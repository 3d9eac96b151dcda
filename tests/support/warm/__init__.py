"""Python, for a script that would otherwise spend a second or more importing Andy.

`server.py` makes those imports once, and forks a process for each start. `client.py` stands where
Python would, and passes on its streams, its signals and its exit status. The fork has no
controlling terminal, so job control, a hang-up and the imports themselves need a real start.
"""

import atexit
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent


@cache
def warm_python(*modules):
    """The words that go before a script's path. `modules` are imported beside the usual ones."""
    folder = tempfile.mkdtemp(prefix="andy-warm-")
    atexit.register(shutil.rmtree, folder)
    with socket.create_server(f"{folder}/socket", family=socket.AF_UNIX) as listener:
        server = subprocess.Popen(
            [sys.executable, "-P", HERE / "server.py", str(listener.fileno()), *modules],
            cwd=folder,
            env=os.environ | {"PYTHONUNBUFFERED": ""},
            pass_fds=[listener.fileno()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
    assert (line := server.stdout.readline()) == "ready\n", line + server.communicate()[0]
    atexit.register(server.communicate)
    return sys.executable, "-IS", str(HERE / "client.py"), f"{folder}/socket"
