"""Programs that not every machine has. `.ci/run` installs them all."""

import os
from pathlib import Path

import pytest

NODE_MODULES = Path(__file__).parents[2] / ".dev/node/node_modules"


def need(found, what):
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")
    return found


def shared(name):
    if not (path := Path(__file__).parents[3] / "shared" / name).exists():
        pytest.skip(f"the outside data is not at ../shared/{name}")
    return path


def npm_package(name):
    need((NODE_MODULES / name).is_dir(), f"The npm package {name}")
    return NODE_MODULES / name


def is_alive(pid):
    try:
        os.kill(pid, 0)
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except ProcessLookupError:
        return False
    except FileNotFoundError:
        return not Path("/proc").is_dir()
