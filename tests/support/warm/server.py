"""Imports what is slow, and then forks a process for each client."""

import gc
import importlib
import marshal
import os
import runpy
import select
import signal
import socket
import sys
import threading
from contextlib import suppress

# Nothing of andy_engine.cli, so that each start still makes the command's own imports.
SLOW = """
    andy_engine.container andy_engine.sessions.manager andy_engine.stores.sqlite
    andy_tools.builtin.catalogue jsonschema mcp.server prompt_toolkit psycopg rich.markdown
    sqlalchemy.dialects.sqlite textual.app textual.widgets.markdown textual.widgets.text_area typer
"""


def next_client(listener):
    """Returns in a new process for each client. The server exits when its input closes."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        client, _ = listener.accept()
        if not os.fork():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            listener.close()
            return client
        client.close()
    os._exit(0)


def watch(pid, client, signals):
    def pass_on():
        with suppress(OSError):
            while number := signals.read(1):
                os.kill(pid, number[0])
        os.kill(pid, signal.SIGKILL)  # as the client was

    threading.Thread(target=pass_on).start()
    try:
        client.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    finally:
        os._exit(0)


def run_script(client):
    _, streams, *_ = socket.recv_fds(client, 1, 3)
    arguments, folder, environment = marshal.load(sent := client.makefile("rb"))
    pid = os.fork()
    for number, stream in enumerate(streams):
        if not pid:
            os.dup2(stream, number)
        os.close(stream)
    if pid:
        watch(pid, client, sent)
    sent.close()
    client.close()
    os.setsid()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.stdout.reconfigure(line_buffering=sys.stdout.isatty())
    sys.argv[:] = arguments
    sys.path.insert(0, os.path.dirname(arguments[0]))
    runpy.run_path(arguments[0], run_name="__main__")


gc.disable()
for name in SLOW.split() + sys.argv[2:]:
    importlib.import_module(name)
gc.freeze()
gc.enable()
print("ready", flush=True)
run_script(next_client(socket.socket(fileno=int(sys.argv[1]))))
