"""Andy as a user gets it: built, installed in a new environment, and run outside the checkout.

The tests marked `installs` fetch packages, so only `./dev installs` runs them.
"""

import ast
import asyncio
import os
import re
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from contextlib import asynccontextmanager, suppress
from importlib.metadata import packages_distributions
from pathlib import Path
from subprocess import PIPE

import httpx
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.terminals import Tty, calls, said

ROOT = Path(__file__).parents[2]
PACKAGES = ("andy_engine", "andy_tools")
PINS = str(ROOT / "constraints.txt")
# Taken before a test replaces HOME, where the installers keep their settings and caches.
INSTALLING = os.environ | {"UV_CONSTRAINT": PINS, "PIP_CONSTRAINT": PINS}

PROGRAM = '''
import asyncio, sys
import andy_engine
from andy_engine import AndyContainer, Settings

def departure(city: str) -> str:
    """When the train leaves."""
    return f"{city} 21:40"

async def main():
    container = AndyContainer(settings=Settings(store="sqlite:///trips.db"), tools=[departure])
    async with container.lifespan():
        if sys.argv[1] == "agent":
            result = await container.agent().process_message(sys.argv[2])
        else:
            result = await (await container.sessions().open("trip")).run(sys.argv[2])
    print(result.response)

assert andy_engine.__file__.startswith(sys.prefix), andy_engine.__file__
asyncio.run(main())
assert not {"litellm", "mcp", "textual", "lxml"} & sys.modules.keys()
'''


def shipped():
    files = (path for package in PACKAGES for path in (ROOT / package).rglob("*"))
    return [path for path in files if path.is_file() and "__pycache__" not in path.parts]


def test_what_the_source_imports_is_what_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lists = [project["dependencies"], *project["optional-dependencies"].values()]
    declared = {canonicalize_name(Requirement(each).name) for listed in lists for each in listed}
    modules = set()
    for path in (path for path in shipped() if path.suffix == ".py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                modules |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module.partition(".")[0])
    modules -= {*sys.stdlib_module_names, *PACKAGES, "annotationlib"}  # which came in 3.14
    known = packages_distributions()
    providers = {name: set(map(canonicalize_name, known.get(name, [name]))) for name in modules}
    assert [name for name in modules if not providers[name] & declared] == []
    assert declared - set().union(*providers.values()) == set()


def prepare(*command, cwd=ROOT):
    subprocess.run(command, cwd=cwd, env=INSTALLING, check=True)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The sdist, and the wheel that is built from it."""
    folder = tmp_path_factory.mktemp("dist")
    prepare("uv", "build", "--quiet", "--python", sys.executable, "--out-dir", folder)
    return next(folder.glob("*.tar.gz")), next(folder.glob("*.whl"))


def git_url(folder):
    """A repository of the working tree, so that what is not yet committed is tested too."""
    prepare("git", "init", "--quiet", "--bare", folder)
    git = ["git", f"--git-dir={folder}", f"--work-tree={ROOT}"]
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    prepare(*git, "add", "--all")
    prepare(*git, *author, "commit", "--quiet", "--no-gpg-sign", "--no-verify", "--message=Test")
    return f"git+{folder.as_uri()}"


@pytest.fixture(scope="module", params=["wheel", "git"])
def programs(request, built, tmp_path_factory):
    """The programs of a base install. One environment has pip and the other has not."""
    folder = tmp_path_factory.mktemp(request.param)
    is_wheel = request.param == "wheel"
    source = built[1] if is_wheel else git_url(folder / "andy.git")
    seed = [] if is_wheel else ["--seed"]
    prepare("uv", "venv", "--quiet", *seed, "--python", sys.executable, "env", cwd=folder)
    prepare("uv", "pip", "install", "--quiet", "--python", "env", source, cwd=folder)
    return folder / "env/bin"


@pytest.fixture
def model(server, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("ANDY_BASE_URL", server.url)
    monkeypatch.setenv("ANDY_MODEL", "m")
    return server


@asynccontextmanager
async def started(*command):
    process = await asyncio.create_subprocess_exec(*command, stdout=PIPE, stderr=PIPE)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate()


async def output(*command, code=0):
    async with started(*command) as process:
        text = b"".join(await process.communicate()).decode()
    assert process.returncode == code, text
    return text.strip()


@pytest.mark.installs
def test_the_archives_hold_every_file_of_the_packages(built):
    expected = {path.relative_to(ROOT).as_posix() for path in shipped()}
    with tarfile.open(built[0]) as sdist, zipfile.ZipFile(built[1]) as wheel:
        in_sdist = {name.partition("/")[2] for name in sdist.getnames()}
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
    assert in_sdist > expected
    assert not [name for name in in_sdist if name.startswith((".dev/", ".venv/", ".env"))]


@pytest.mark.installs
async def test_an_agent_calls_a_tool(programs, model):
    model.script(calls("departure", city="Vienna"), "At 21:40.")
    assert await output(programs / "python", "-c", PROGRAM, "agent", "When?") == "At 21:40."
    assert model.bodies[-1]["messages"][-1]["content"] == "Vienna 21:40"


@pytest.mark.installs
@pytest.mark.parametrize(
    "flags, ready", [([], "/ for commands"), (["--inline"], "/help lists")], ids=["full", "inline"]
)
async def test_the_terminal_answers(programs, model, flags, ready):
    Path("trip.txt").write_text("Platform 7\n")
    model.script(calls("read_file", path="trip.txt"), "From **platform** seven.")
    andy = Tty(flags, 100, 30, {}, program=str(programs / "andy"))
    try:
        await andy.sees(ready)
        await andy.enter("From where?", "From platform seven.")
    finally:
        await andy.terminate()
    assert "Platform 7" in model.bodies[-1]["messages"][-1]["content"]


@pytest.mark.installs
async def test_a_stored_session_is_inspected_once_the_errors_advice_is_taken(programs, model):
    model.script("At 21:40.", "Platform 7.")
    for question in ("When?", "From where?"):
        await output(programs / "python", "-c", PROGRAM, "session", question)
    assert said(model.bodies[-1]) == ["When?", "From where?"]

    inspect = (programs / "andy", "inspect", "--store", "trips.db")
    error = await output(*inspect, code=2)
    assert "the `web` extra" in error and "andy-engine" not in error
    prepare("sh", "-c", error.partition("Run: ")[2], cwd=Path.cwd())

    async with started(*inspect) as process:
        link = re.search(r"http://\S+", (await process.stderr.readline()).decode())[0]
        root = link.partition("open")[0]
        async with httpx.AsyncClient(base_url=root, follow_redirects=True, timeout=60) as http:
            assert "<title>Andy inspector</title>" in (await http.get(link)).text
            for asset in (ROOT / "andy_engine/web/inspector/static").iterdir():
                assert (await http.get(f"static/{asset.name}")).content == asset.read_bytes()
            (session,) = (await http.get("api/sessions")).json()["sessions"]
            assert "Platform 7." in (await http.get(f"api/timeline?id={session['id']}")).text
