"""Strict mypy and pyright, on planted mistakes, the manual's examples and the example service."""

import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.support.manual import PAGES, ROOT, TUTORIAL, blocks, save
from tests.support.needs import need

USAGE = Path(__file__).with_name("usage.py")


def mypy(files):
    # A page may use a name again for something else, as a script does.
    flags = [
        "--strict",
        "--allow-redefinition",
        "--output=json",
        f"--cache-dir={ROOT}/.mypy_cache/typed",
    ]
    output = run("mypy", *flags, *files, env={"MYPYPATH": str(ROOT)})
    found = [json.loads(line) for line in output.splitlines() if line]
    return {(e["file"], e["line"]): e["message"] for e in found if e["severity"] == "error"}


def pyright(files):
    need(shutil.which("node"), "Node.js")
    # A page becomes a function's body, and dependency-injector's stubs have gaps.
    lifted = ["reportUnusedFunction", "reportUnusedVariable", "reportUnknownMemberType"]
    config = {"typeCheckingMode": "strict", "extraPaths": [str(ROOT)]} | dict.fromkeys(
        lifted, False
    )
    Path("pyrightconfig.json").write_text(json.dumps(config))
    flags = ["--outputjson", "--pythonpath", sys.executable]
    found = json.loads(run("pyright", *flags, *files))["generalDiagnostics"]
    return {(Path(e["file"]).name, e["range"]["start"]["line"] + 1): e["message"] for e in found}


def run(module, *arguments, env=None):
    quiet = {"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}  # else it asks the package index for news
    done = subprocess.run(
        [sys.executable, "-m", module, *arguments],
        capture_output=True,
        text=True,
        env=os.environ | quiet | (env or {}),
    )
    assert done.returncode == 1, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("check", [mypy, pyright])
def test_each_planted_mistake_is_caught_and_nothing_else(check):
    for source in (USAGE, *(ROOT / "examples/service").glob("[!t]*.py")):
        shutil.copy(source, ".")
    for listing in blocks(TUTORIAL, "python"):
        save(listing)
    for page in set(PAGES) - {TUTORIAL}:
        if code := "\n".join(blocks(page, "python")):
            name = re.sub(r"\W", "_", page.name)
            Path(f"{name}.py").write_text(
                f"async def page() -> None:\n{textwrap.indent(code, '    ')}"
            )
    lines = enumerate(USAGE.read_text().splitlines(), 1)
    planted = {(USAGE.name, number) for number, line in lines if line.endswith("# wrong")}

    found = check(sorted(path.name for path in Path().glob("*.py")))

    unexpected = [
        f"{file}:{line}: {why}"
        for (file, line), why in found.items()
        if (file, line) not in planted
    ]
    assert not unexpected, "\n".join(unexpected)
    assert found.keys() == planted
