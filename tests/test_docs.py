"""The manual's examples run, its links lead somewhere, and the quickstart does what it says."""

import ast
import asyncio
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import pytest

from andy_engine import (
    AgentContinuationPolicy,
    AndyContainer,
    Event,
    Settings,
    SimpleAgent,
    StopReason,
)
from andy_tools import Permissions
from tests.support.manual import PAGES, ROOT, TUTORIAL, blocks
from tests.support.wire import Say

QUICKSTART = [sys.executable, ROOT / "examples/quickstart/quickstart.py"]


def pages_with(language):
    return pytest.mark.parametrize(
        "page", [p for p in PAGES if p != TUTORIAL and blocks(p, language)], ids=lambda p: p.name
    )


@pages_with("python")
async def test_python_examples_run(page, server, monkeypatch, caplog):
    caplog.set_level("NOTSET", "andy")  # so that a level which a page sets is undone
    server.always = "ok"
    monkeypatch.setenv("ANDY_BASE_URL", server.url)
    monkeypatch.setenv("ANDY_MODEL", "gpt-4o")
    monkeypatch.setitem(sys.modules, "example", module := ModuleType("example"))
    for source in blocks(page, "python"):
        code = compile(source, page.name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if inspect.iscoroutine(running := eval(code, vars(module))):
            await running
    if hasattr(module, "main"):
        await module.main()
        assert server.bodies


@pages_with("toml")
def test_settings_examples_load(page):
    for source in blocks(page, "toml"):
        Path("andy.toml").write_text(source)
        assert Settings().model_fields_set


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_index_has_every_page():
    index = (ROOT / "README.md").read_text().partition("## Manual")[2]
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in index] == []


@pytest.mark.parametrize(
    "page, names",
    [
        ("settings.md", list(Settings.model_fields)),
        ("permissions.md", list(Permissions.model_fields)),
        ("limits.md", list(inspect.signature(AgentContinuationPolicy).parameters)),
        ("events.md", [*StopReason, *(event.__name__ for event in Event.__args__)]),
        ("agents.md", [name for name in AndyContainer.providers if name[0] != "_"]),
        ("agents.md", list(inspect.signature(SimpleAgent).parameters)[3:]),
    ],
)
def test_reference_pages_are_complete(page, names):
    text = (ROOT / "docs" / page).read_text()
    assert [name for name in names if f"`{name}`" not in text] == []


def test_with_no_model_the_quickstart_says_so_and_crosses_checkpoints():
    output = subprocess.check_output(QUICKSTART, text=True)
    assert "scripted" in output and "Lisbon" in output and "[plan]" in output
    assert output.count("[checkpoint_created]") == 2 and "[completed]" in output


@pytest.mark.parametrize("flags", [[], ["--no-stream"]])
async def test_with_a_model_the_quickstart_answers_with_its_tools(server, flags):
    server.script(Say(calls=[("c", "read_file", {"path": "trip.txt"})]), "At 09:42.\x1b[2J")
    environment = os.environ | {"ANDY_BASE_URL": server.url, "ANDY_MODEL": "m"}
    command = [*QUICKSTART, *flags, "When?"]
    output = await asyncio.to_thread(subprocess.check_output, command, env=environment, text=True)
    assert "At 09:42." in output and "\x1b" not in output
    assert "platform 7" in server.bodies[1]["messages"][-1]["content"]


def test_the_fan_out_example_runs_with_no_model():
    output = subprocess.check_output([sys.executable, ROOT / "examples/fan_out.py"], text=True)
    assert output.count("product") == 3 and "'agent-3'" in output and "The lamp" in output


@pytest.mark.parametrize(
    "name, expected",
    [
        ("handoffs", ["seats: Which one?", "seats: You are in 12A."]),
        ("support", ["Advice(text='You have 123.45.', block_card=False)"]),
        ("sql", ["Refused: no such column: kind", "where level = 'error'"]),
        ("evals", ["It has surely", "✔✔", "✗✗"]),
        ("ask_pdf", ["42 euros"]),
        ("stream_output", ["{'name': 'The blue'}", "{'name': 'The blue whale', 'metres': 30}"]),
    ],
)
def test_the_short_examples_run_with_no_model(name, expected):
    output = subprocess.check_output([sys.executable, ROOT / f"examples/{name}.py"], text=True)
    assert [line for line in expected if line not in output] == []


async def test_with_a_model_the_pdf_example_sends_its_file(server):
    server.script("It is 42.")
    environment = os.environ | {"ANDY_BASE_URL": server.url, "ANDY_MODEL": "m"}
    command = [sys.executable, ROOT / "examples/ask_pdf.py"]
    output = await asyncio.to_thread(subprocess.check_output, command, env=environment, text=True)
    assert output == "It is 42.\n"
    assert server.bodies[0]["messages"][0]["content"][1]["file"]["filename"] == "invoice.pdf"
