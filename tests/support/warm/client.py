"""Has the server run a script on this process's streams, and ends as that does."""

import marshal
import os
import signal
import socket
import sys
from contextlib import suppress


def pass_on(number, _):
    with suppress(OSError):  # it has just ended
        server.send(bytes([number]))


_, address, *arguments = sys.argv
server = socket.socket(socket.AF_UNIX)
server.connect(address)
socket.send_fds(server, [b"."], [0, 1, 2])
server.sendall(marshal.dumps((arguments, os.getcwd(), dict(os.environ))))
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGWINCH):
    signal.signal(number, pass_on)
if (code := int(server.recv(8))) < 0:
    with suppress(OSError):  # SIGKILL has no handler to remove
        signal.signal(-code, signal.SIG_DFL)
    signal.raise_signal(-code)
sys.exit(code)
