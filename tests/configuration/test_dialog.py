"""The settings dialog, by keyboard alone at 80 by 24."""

import json
import shlex
import tomllib
from contextlib import asynccontextmanager

import pytest
from textual.app import App
from textual.events import Key, Paste
from textual.widgets import Input

from andy_engine.cli.configuration import endpoints
from andy_engine.cli.full_screen.settings import SettingsDialog
from tests.support.agents import until

KEY = "key-0123456789-wxyz"


class Person:
    def __init__(self, pilot):
        self.pilot, self.app, self.seen = pilot, pilot.app, ""

    @property
    def screen(self):
        strips = self.app.screen._compositor.render_strips()
        self.seen += (text := "\n".join(strip.text for strip in strips))
        return text

    async def sees(self, text):
        for _ in range(500):
            await self.pilot.pause(0.01)
            if text in " ".join(self.screen.replace("│", " ").split()):
                return
        pytest.fail(f"{text!r} is not on the screen:\n{self.screen}")

    async def press(self, *keys, sees=""):
        for key in keys:  # the pilot's own `press` waits for the whole process to idle
            before = self.app.focused
            is_in_field = isinstance(before, Input) and isinstance(before.screen, SettingsDialog)
            self.app.post_message(Key(key, {"space": " "}.get(key, key if len(key) == 1 else None)))
            await self.pilot.pause(0.01)
            if key.endswith("tab") or (is_in_field and key in ("enter", "down")):
                await until(lambda before=before: self.app.focused is not before)
        if sees:
            await self.sees(sees)

    async def type(self, text):
        box = self.app.focused
        self.app.post_message(Paste(text))
        await until(lambda: text in (box.value if isinstance(box, Input) else box.text))

    async def tab_to(self, name, key="tab"):
        for _ in range(30):
            if any(each.name == name for each in self.app.focused.ancestors_with_self):
                return
            await self.press(key)
        pytest.fail(f"Tab does not reach {name!r}:\n{self.screen}")

    async def fill(self, field, text):
        await self.tab_to(field)
        if getattr(box := self.app.focused, "value", ""):
            await self.press("end", "ctrl+u")
            await until(lambda: not box.value)
        await self.type(text)

    async def use(self, button, sees=""):
        await self.tab_to(button, "shift+tab")
        await self.press("enter", sees=sees)


@asynccontextmanager
async def dialog(workspace, page="providers", sees="+ Add", size=(80, 24)):
    async with App().run_test(size=size) as pilot:
        pilot.app.animation_level = "none"
        await pilot.app.push_screen(SettingsDialog(workspace, page))
        await (person := Person(pilot)).sees(sees)
        yield person


@pytest.fixture
def toml(own, endpoint):
    """Two providers, and a function that reads the file."""
    (own / "andy.toml").write_text(
        f'[models.main]\nmodel = "big"\nbase_url = "{endpoint.url}"\napi_key = "{KEY}"\n'
        f'headers = {{ X-Gate = "gate-{KEY}" }}\n'
        f'[models.spare]\nmodel = "small"\nbase_url = "{endpoint.url}"\n'
    )
    return lambda: tomllib.loads((own / "andy.toml").read_text())


async def test_a_newcomer_gets_a_model_and_the_open_session_works(own, start, endpoint):
    endpoint.models = ["big", "[/b]small[red]", "bell\x07", "smaller"]
    workspace = await start()
    session = await workspace.launch.open(workspace.container, None)
    assert not (await session.run("Hi")).success
    async with dialog(workspace, sees="Andy needs a model") as person:
        await person.press("end", "up", "enter", sees="Endpoint")
        await until(lambda: isinstance(person.app.focused, Input))
        await person.type(endpoint.url)
        await person.press("enter")
        await person.type(KEY)
        await person.press("enter", sees="[/b]small[red]")
        await person.press("s", "m", "down", "enter", sees="Model smaller")
        await person.press("enter", sees="server is the default model")
        await person.sees("set · …wxyz")
        await person.press("enter")
        await until(lambda: len(person.app.screen_stack) == 1)
    assert KEY[:-4] not in person.seen and "bell" not in person.seen
    assert endpoint.keys == [KEY, KEY]
    assert (own / "andy.toml").stat().st_mode & 0o777 == 0o600
    assert (await session.run("Hi again")).response == "I am smaller."


async def test_an_endpoint_that_refuses_is_saved_only_on_request(toml, start, endpoint):
    endpoint.status = 401
    async with dialog(await start()) as person:
        await person.fill("api_key", f"new-{KEY}")
        await person.press("ctrl+s", sees="[red]No such key")
        await person.press("enter", sees="Endpoint")
        assert toml()["models"]["main"]["api_key"] == KEY
        await person.press("ctrl+s", sees="Save anyway")
        await person.press("right", "enter", sees="Saved to")
    assert toml()["models"]["main"]["api_key"] == f"new-{KEY}" and KEY not in person.seen


async def test_a_silent_endpoint_can_be_left_or_waited_out(toml, start, endpoint, monkeypatch):
    endpoint.may_answer.clear()
    async with dialog(await start()) as person:
        await person.fill("model", "other")
        await person.press("ctrl+s", sees="Asking the endpoint")
        await person.press("escape", sees="Model other")
        monkeypatch.setattr(endpoints, "TIMEOUT_SECONDS", 0.01)
        await person.press("ctrl+s", sees="No answer came")
        await person.press("escape")
        monkeypatch.setattr(endpoints, "TIMEOUT_SECONDS", 10)
        endpoint.may_answer.set()
        await person.press("ctrl+s", sees="does not list other")
    assert toml()["models"]["main"]["model"] == "big"


async def test_advanced_fields_and_a_variable_for_the_key(toml, start, endpoint, monkeypatch):
    monkeypatch.setenv("MY_KEY", "from-the-variable")
    async with dialog(await start()) as person:
        await person.fill("api_key_env", "MY_KEY")
        await person.press("down", "down", "enter", sees="minimal")
        await person.press("end", "enter", sees="Thinking high")
        await person.press("down", "enter", sees="X-Gate set · …wxyz")
        await person.fill("context_window", "lots")
        await person.press("ctrl+s", sees="The window is a whole number")
        await person.fill("context_window", "32,768")
        await person.fill("prices", "0.5, 2")
        await person.press("down", "down", "down", "down", "X", "down", "1")
        await person.press("ctrl+s", sees="Saved to")
    assert toml()["models"]["main"] == {
        "model": "big",
        "base_url": endpoint.url,
        "headers": {"X-Gate": f"gate-{KEY}", "X": "1"},
        "api_key_env": "MY_KEY",
        "thinking": "high",
        "context_window": 32768,
        "prices": {"input": 0.5, "output": 2},
    }
    assert endpoint.keys == ["from-the-variable"] and KEY not in person.seen


async def test_default_reviewer_and_removal(toml, start):
    workspace = await start()
    workspace.sessions.append(session := await workspace.container.sessions().open())
    async with dialog(workspace) as person:
        await person.use("Remove", sees="An open session is on main")
        await person.press("tab", "tab", "down", sees="Name spare")
        await person.use("★ Default", sees="★ spare")
        await person.use("◆ Reviewer", sees="★ spare ◆")
        await person.press("up", sees="Name main")
        await person.use("Remove", sees="Remove main")
        await person.press("right", "enter", sees="Saved to")
    assert (toml()["reviewer_model"], [*toml()["models"]]) == ("spare", ["spare"])
    assert (await session.run("Hi")).response == "I am small."


async def test_edits_are_not_lost_without_asking(toml, start):
    async with dialog(await start()) as person:
        await person.press("enter", "2", "shift+tab", "down", sees="edits to main are not saved")
        await person.press("enter", sees="Name main2")
        await person.press("left", sees="Shipped with Andy")
        await person.press("escape", sees="edits under Providers are not saved")
        await person.press("escape", "right", sees="Name main2")
        await person.press("escape", "right", "enter")
        await until(lambda: len(person.app.screen_stack) == 1)
    assert [*toml()["models"]] == ["main", "spare"]


async def test_a_broken_file_is_named_and_read_again_once_mended(own, start):
    workspace = await start()
    (own / "andy.toml").write_text("[models")
    async with dialog(workspace, sees="andy.toml is not valid TOML") as person:
        await person.press("down", "enter", "ctrl+s", sees="not valid TOML")
        (own / "andy.toml").write_text("")
        await person.press("left", sees="explorer")


async def test_a_server_is_added_started_and_switched_off(own, start, mcp_command):
    workspace = await start(allow=["local_env"])
    async with dialog(workspace, "servers") as person:
        await person.fill("name", "local")
        await person.fill("line", shlex.join(mcp_command))
        await person.fill("env", "GATE")
        await person.press("enter")
        await person.type(KEY)
        await person.press("ctrl+s", sees="Apply now")
        await person.press("enter", sees="Running, with 1 tool")
        await person.sees("GATE set · …wxyz")
        result = await workspace.container.tool_executor().execute("local_env", {})
        assert "GATE" in json.loads(result.text)
        await person.use("Disable", sees="Save only")
        await person.press("right", "enter", sees="The saved change is not")
        assert "local_env" in workspace.container.tool_registry()
        await person.use("Apply now", sees="○ Off")
        assert "local_env" not in workspace.container.tool_registry()
    saved = json.loads((own / "mcp.json").read_text())["mcpServers"]["local"]
    assert (saved["env"], saved["disabled"]) == ({"GATE": KEY}, True) and KEY not in person.seen


async def test_a_failed_server_shows_why_and_its_secret_stays_hidden(own, start):
    server = {"command": "no-such-program[/b]", "args": ["--token", KEY]}
    (own / "mcp.json").write_text(json.dumps({"mcpServers": {"bad": server}}))
    async with dialog(await start(), "servers", sees="✖ Failed") as person:
        await person.sees("--token ••••wxyz")
        await person.tab_to("line")
        await person.press("end", "space", "x", "ctrl+s", sees="Save only")
        await person.press("right", "enter", sees="Saved to")
    saved = json.loads((own / "mcp.json").read_text())["mcpServers"]["bad"]
    assert saved["args"] == ["--token", KEY, "x"] and KEY not in person.seen


async def test_agent_types_are_changed_reset_and_added(toml, start):
    workspace = await start()
    async with dialog(workspace, "agents") as person:
        await person.press("down", sees="Searches and reads")
        await person.fill("max_turns", "7")
        await person.press("ctrl+s", sees="explorer (changed)")
        assert toml()["agent_types"] == {"explorer": {"max_turns": 7}}
        await person.use("Reset to shipped", sees="Drop your changes")
        await person.press("right", "enter", sees="Saved to")
        await person.press("end", sees="what a parent asks for")
        await person.fill("name", "critic")
        await person.press("ctrl+s", sees="needs a description")
        await person.fill("description", "Finds [b]fault.")
        await person.fill("briefing", 'Be "harsh".\nBe \\brief.')
        await person.tab_to("model")
        await person.press("enter", sees="spare")
        await person.press("end", "enter", sees="Model spare")
        await person.press("ctrl+s", sees="Saved to")
        await person.sees("Finds [b]fault.")
    critic = {"description": "Finds [b]fault.", "briefing": 'Be "harsh".\nBe \\brief.'}
    assert toml()["agent_types"] == {"critic": critic | {"model": "spare"}}
    assert workspace.container.settings().agent_types["critic"].model == "spare"
