"""Confines a command on Linux, then becomes it: `python sandbox.py FOLDER... -- COMMAND...`.

Landlock keeps writes inside the folders, and a seccomp filter refuses to make sockets. Both work
unprivileged and inside containers. This runs as a script, so it imports nothing of Andy's.
"""

import ctypes
import errno
import os
import struct
import sys

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF, _IO_URING_SETUP = 444, 445, 446, 425
_WRITE_FILE, _TRUNCATE = 1 << 1, 1 << 14
_MAKE_DEVICE = 1 << 6 | 1 << 11
_ALL_WRITES = _WRITE_FILE | sum(1 << bit for bit in range(4, 15))
_SCOPE_SIGNALS = 1 << 1
_MACHINES = {"x86_64": (0xC000003E, 41), "aarch64": (0xC00000B7, 198)}  # audit id, socket()
_NO_NEW_PRIVILEGES, _SET_SECCOMP, _FILTER_MODE = 38, 22, 2


def _call(function: str, *arguments: int | bytes | None) -> int:
    libc = ctypes.CDLL(None, use_errno=True)
    widened = (ctypes.c_long(a) if isinstance(a, int) else a for a in arguments)
    if (result := getattr(libc, function)(*widened)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return int(result)


def _landlock_version() -> int:
    return _call("syscall", _CREATE_RULESET, None, 0, 1)


def why_unavailable() -> str | None:
    if sys.platform != "linux" or os.uname().machine not in _MACHINES:
        return "it needs Linux on x86-64 or Arm64"
    try:
        return None if _landlock_version() >= 3 else "it needs Linux 6.2 or later"
    except OSError:
        return "this kernel has no Landlock"


def _confine_writes(folders: list[str]) -> None:
    scoped = _SCOPE_SIGNALS if _landlock_version() >= 6 else 0
    attributes = struct.pack("QQQ", _ALL_WRITES, 0, scoped)
    ruleset = _call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)
    allowed = dict.fromkeys(folders, _ALL_WRITES & ~_MAKE_DEVICE)
    for path, rights in (allowed | {"/dev/null": _WRITE_FILE | _TRUNCATE}).items():
        rule = struct.pack("=Qi", rights, os.open(path, os.O_PATH))
        _call("syscall", _ADD_RULE, ruleset, 1, rule, 0)
    _call("syscall", _RESTRICT_SELF, ruleset, 0)


def _refuse_sockets() -> None:
    load, if_equal, if_at_least, finish = 0x20, 0x15, 0x35, 0x06
    architecture, socket_call = _MACHINES[os.uname().machine]
    program = [  # operation, steps to skip if true, steps to skip if false, operand
        (load, 0, 0, 4),
        (if_equal, 0, 5, architecture),  # another ABI numbers its calls differently
        (load, 0, 0, 0),
        (if_at_least, 3, 0, 1 << 30),  # so does x32
        (if_equal, 2, 0, socket_call),
        (if_equal, 1, 0, _IO_URING_SETUP),  # which can make sockets too
        (finish, 0, 0, 0x7FFF0000),
        (finish, 0, 0, 0x00050000 | errno.EACCES),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    _call(
        "prctl", _SET_SECCOMP, _FILTER_MODE, struct.pack("HP", len(program), ctypes.addressof(code))
    )


if __name__ == "__main__":
    import signal

    split = sys.argv.index("--")
    _call("prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    _confine_writes(sys.argv[1:split])
    _refuse_sockets()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and pipelines need it
    os.execv(sys.argv[split + 1], sys.argv[split + 1 :])
