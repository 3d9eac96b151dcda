"""Starting `andy` on the container in `service_app.py`."""

import os
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
HEADERS = {"Authorization": "Bearer benchmark"}


def start(stack, *arguments, **environment):
    command = [
        sys.executable,
        "-m",
        "andy_engine.cli",
        *arguments,
        "--app",
        "service_app:container",
    ]
    variables = os.environ | {"ANDY_SERVE_TOKEN": "benchmark", **environment}
    errors = subprocess.PIPE if arguments[0] == "serve" else None
    process = subprocess.Popen(
        command, cwd=Path(__file__).parent, env=variables, stderr=errors, text=True
    )
    stack.callback(process.wait)
    stack.callback(process.kill)
    return process


def serve(stack, **environment):
    process = start(stack, "serve", "--port", "0", **environment)
    return process, process.stderr.readline().split()[-1]
