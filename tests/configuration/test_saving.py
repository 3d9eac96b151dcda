"""Saving to andy.toml and mcp.json."""

import codecs
import json
import tomllib

import pytest

from andy_engine.cli.configuration import (
    ConfigurationError,
    agent_types,
    providers,
    save_thinking,
)
from andy_engine.cli.configuration.masking import MaskedLine
from andy_engine.cli.configuration.servers import Servers

KEY = "key-0123456789-wxyz"
TOML = """\
# My café's settings
Model = "main"   # the default
summary_model = "main"

[Models.Main]
model = "big"  # the large one
Base-URL = "http://main.invalid/v1"

# The spare
[Models.spare]
model = "small"
fallback = ["main"]

# Who may do what
[permissions]
allow = [
  "read_file",  # harmless
]
"""
MCP = """\
// My café's servers
{
    "servers": {
        // the first
        "a": {"command": "one", "disabled": true, "timeout": 5}, // beside it
        "b": {
            "command": "two", /* why */
            "Environment": {"DEBUG": 1},
            "disabled": true,
        },
    },
    "inputs": []
}
"""
FORMS = {
    "plain": str.encode,
    "bom and crlf": lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "cp1252": lambda text: text.encode("cp1252"),
}


def mode(path):
    return path.stat().st_mode & 0o777


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
async def test_only_the_changed_bytes_change(own, start, form):
    (own / "andy.toml").write_bytes(form(TOML))
    (own / "mcp.json").write_bytes(form(MCP))
    said = await save_thinking(workspace := await start(), None, "high")
    assert said == "Thinking for main: high. Saved to ~/config/andy.toml."
    assert workspace.model_of(None).thinking == "high"
    added = TOML.replace('/v1"\n', '/v1"\nthinking = "high"\n')
    assert (own / "andy.toml").read_bytes() == form(added)
    await save_thinking(workspace, "main", None)
    assert (own / "andy.toml").read_bytes() == form(TOML)

    (servers := Servers(workspace)).edit("b", "c", {"line": "two -v", "env": {"X": "1"}})
    await servers.save()
    expected = MCP.replace('"b"', '"c"').replace('"DEBUG": 1', '"DEBUG": 1, "X": "1"')
    expected = expected.replace("true,\n", 'true,\n            "args": ["-v"],\n')
    assert (own / "mcp.json").read_bytes() == form(expected)


async def test_a_rename_is_followed_by_every_reference_and_open_session(own, folder, start):
    (own / "andy.toml").write_text(TOML)
    (folder / "andy.toml").write_text('agent_types.planner = { model = "MAIN", max_turns = 3 }\n')
    workspace = await start()
    workspace.sessions.append(session := await workspace.container.sessions().open(model="main"))
    await providers.edit(workspace, "main", "chief", {"model": "bigger"}).save()
    expected = TOML.replace('"main"', '"chief"').replace(".Main", ".chief")
    assert (own / "andy.toml").read_text() == expected.replace('"big"', '"bigger"')
    assert workspace.container.settings().agent_types["planner"].model == "chief"
    assert (await session.options())["model"] == "chief"


async def test_removal_keeps_the_comments_of_others_and_is_refused_while_in_use(own, start):
    (own / "andy.toml").write_text(TOML)
    workspace = await start()
    workspace.sessions.append(session := await workspace.container.sessions().open())
    with pytest.raises(ConfigurationError, match="An open session is on main"):
        await providers.remove(workspace, "main")
    await session.configure(model="spare")
    await (await providers.remove(workspace, "main")).save()
    rest = TOML[TOML.index("\n# The spare") :].replace('["main"]', "[]")
    assert (own / "andy.toml").read_text() == f"# My café's settings\n{rest}"
    workspace.sessions.clear()
    await (await providers.remove(workspace, "spare")).save()
    assert workspace.model_of(None).name == "no model"


@pytest.mark.parametrize(
    "text",
    [
        'models.a.model = "m"\nmodels.a.headers.X-Old = "1"\nmax_retries = 1',
        'models = { a = { model = "m", headers = { X-Old = "1" } } }\nmax_retries = 1\n',
        'max_retries = 1\n[models]\n"a" = { model = "m", headers.X-Old = "1" }\n',
        "max_retries = 1\n[ models . 'a' .headers]\nX-Old = '1'\n"
        "[media]\n[models.a]\nmodel = '''\nm'''",
    ],
)
async def test_every_way_to_write_a_table_can_be_edited(own, start, text):
    (own / "andy.toml").write_text(text)
    changes = {"thinking": "low", "headers": {"X-Old": None, "X-New": "2"}}
    await providers.edit(workspace := await start(), "a", "b", changes).save()
    await providers.edit(workspace, None, "v1.5", {"model": "n"}).save()
    await providers.make_default(workspace, "v1.5").save()
    saved = tomllib.loads((own / "andy.toml").read_text())
    b = {"model": "m", "thinking": "low", "headers": {"X-New": "2"}}
    assert saved["models"] == {"b": b, "v1.5": {"model": "n"}}
    assert (saved["model"], saved["max_retries"]) == ("v1.5", 1)


async def test_a_top_level_model_is_kept_when_another_becomes_the_default(own, start):
    first = 'model = "q"  # mine\nbase_url = "http://q.invalid"  # home\n[headers]\nX-A = "1"\n'
    (own / "andy.toml").write_text(first)
    await save_thinking(workspace := await start(), None, "low")
    await providers.edit(workspace, None, "new", {"model": "n"}).save()
    await providers.make_default(workspace, "new").save()
    kept = {"model": "q", "base_url": "http://q.invalid", "thinking": "low"}
    assert tomllib.loads(text := (own / "andy.toml").read_text()) == {
        "model": "new",
        "models": {"new": {"model": "n"}, "q": kept | {"headers": {"X-A": "1"}}},
    }
    assert '"q"  # mine' in text and '"  # home' in text


async def test_a_file_with_a_key_is_private_and_a_link_stays_one(own, tmp_path, start):
    (real := tmp_path / "dotfile.toml").write_text(TOML)
    real.chmod(0o644)
    (own / "andy.toml").symlink_to(real)
    await save_thinking(workspace := await start(), None, "low")
    assert mode(real) == 0o644
    await providers.edit(workspace, "main", "main", {"api_key": KEY}).save()
    assert mode(real) == 0o600 and KEY in real.read_text() and (own / "andy.toml").is_symlink()

    (own / "mcp.json").write_text(MCP)
    (own / "mcp.json").chmod(0o644)
    (servers := Servers(workspace)).edit("a", "a", {"env": {"GH": KEY}})
    await servers.save()
    assert mode(own / "mcp.json") == 0o600
    assert sorted(path.name for path in own.iterdir()) == ["andy.toml", "mcp.json"]


async def test_no_key_goes_into_a_projects_file(own, folder, start):
    (folder / "andy.toml").write_text(TOML)
    (folder / "mcp.json").write_text(MCP)
    workspace = await start()
    for change in (
        {"api_key": KEY},
        {"headers": {"X-Gate": KEY}},
        {"base_url": f"http://main.invalid/v1?api-key={KEY}"},
    ):
        with pytest.raises(ConfigurationError, match="belongs to the project"):
            providers.edit(workspace, "main", "main", change)
    for change in (
        {"env": {"GH": KEY}},
        {"env": {"GH": f"${{GH:-{KEY}}}"}},
        {"env": {"DB_PASSWORD": "abc"}},
        {"line": f"one --token {KEY}"},
        {"line": f"https://me:{KEY}@a.invalid"},
    ):
        with pytest.raises(ConfigurationError, match="belongs to the project"):
            Servers(workspace).edit("a", "a", change)

    await providers.edit(workspace, "main", "main", {"api_key_env": "MY_KEY"}).save()
    await providers.edit(workspace, None, "new", {"model": "n", "api_key": KEY}).save()
    (servers := Servers(workspace)).edit("a", "a", {"env": {"GH_TOKEN": "${GH_TOKEN}"}})
    await servers.save()
    in_project = "".join(path.read_text() for path in folder.iterdir())
    assert "MY_KEY" in in_project and "GH_TOKEN" in in_project and KEY not in in_project
    assert KEY in (own / "andy.toml").read_text()


async def test_the_files_of_a_folder_that_is_not_trusted_are_left_alone(own, folder, start):
    for place in (own, folder):
        (place / "andy.toml").write_text(TOML)
    await providers.edit(await start(trust=False), "main", "chief", {}).save()
    assert (folder / "andy.toml").read_text() == TOML


@pytest.mark.parametrize(
    ("file", "text", "source"),
    [
        (None, {"ANDY_MODELS__MAIN__THINKING": "low"}, "variable ANDY_MODELS__MAIN__THINKING"),
        (None, {"ANDY_MODELS": '{"main": {"thinking": "low"}}'}, "variable ANDY_MODELS"),
        (".env", "export andy_models__main__thinking=low\n", "work/.env"),
        ("andy.toml", 'models.main.thinking = "low"\n', "work/andy.toml"),
    ],
)
async def test_it_says_what_overrides_a_saved_value(
    own, folder, start, monkeypatch, file, text, source
):
    (own / "andy.toml").write_text(TOML)
    if file:
        (folder / file).write_text(text)
    else:
        monkeypatch.setenv(*text.copy().popitem())
    workspace = await start()
    assert f"{source} overrides thinking." in await save_thinking(workspace, None, "high")
    assert workspace.model_of(None).thinking == "low"
    assert "overrides" not in await save_thinking(workspace, "spare", "high")


async def test_a_model_that_a_flag_names(own, start):
    (own / "andy.toml").write_text(TOML)
    workspace = await start(model="vendor/other")
    with pytest.raises(ConfigurationError, match="comes from --model, and is in no file"):
        await save_thinking(workspace, None, "high")
    assert "--model overrides model" in await providers.make_default(workspace, "spare").save()


async def test_the_users_file_must_work_in_every_folder(own, folder, start):
    (folder / "andy.toml").write_text(TOML)
    with pytest.raises(ConfigurationError, match="would not work by itself"):
        agent_types.edit(await start(), "planner", "planner", {"model": "spare"})


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("andy.toml", f'api_key = "{KEY}'),
        ("andy.toml", "modle = 1"),
        ("mcp.json", '{"servers": {'),
        ("mcp.json", '{"servers": {"a": {}, "a": {}}}'),
        ("mcp.json", '{"name": "something else"}'),
    ],
)
async def test_a_broken_file_is_not_overwritten(own, start, name, text):
    workspace = await start()
    (own / name).write_text(text)
    with pytest.raises(ConfigurationError) as raised:
        if name == "andy.toml":
            await providers.edit(workspace, None, "new", {"model": "n"}).save()
        (servers := Servers(workspace)).edit(None, "new", {"line": "run"})
        await servers.save()
    assert (own / name).read_text() == text and KEY not in str(raised.value)


async def test_a_file_that_changed_meanwhile_is_not_overwritten(own, start):
    draft = providers.edit(await start(), None, "new", {"model": "n"})
    (own / "andy.toml").write_text(TOML)
    with pytest.raises(ConfigurationError, match="Something else has changed"):
        await draft.save()
    assert (own / "andy.toml").read_text() == TOML


@pytest.mark.parametrize(
    "text",
    [
        "",
        "// nothing yet",
        '{"mcpServers":{}}',
        '{"mcpServers": { // none\n}}',
        '{"a": {"command": "x", "enabled": false}}',
        '{"theme": "dark", "mcp": {"servers": {"a": {"command": "x", "disabled": true} // }\n}}}',
    ],
)
async def test_a_server_is_added_and_removed_in_each_layout(own, start, text):
    (own / "mcp.json").write_text(text)
    status = (workspace := await start()).container.mcp().status
    (servers := Servers(workspace)).edit(None, "new", {"line": "run 'a b' \"c\""})
    servers.switch("new")
    await servers.save()
    await workspace.reload_servers()
    assert workspace.container.mcp().status["new"].state == "disabled"
    servers = Servers(workspace)
    assert servers.by_name["new"].get("args") == ["a b", "c"]
    servers.remove("new")
    await servers.save()
    await workspace.reload_servers()
    assert workspace.container.mcp().status == status
    assert ("//" in text) == ("//" in (own / "mcp.json").read_text())


async def test_a_command_becomes_an_address(own, start):
    server = {"type": "stdio", "command": "x", "args": ["y"], "disabled": True}
    (own / "mcp.json").write_text(json.dumps({"mcpServers": {"a": server}}))
    (servers := Servers(await start())).edit("a", "a", {"line": "https://a.invalid/mcp"})
    await servers.save()
    saved = json.loads((own / "mcp.json").read_text())["mcpServers"]["a"]
    assert saved == {"disabled": True, "url": "https://a.invalid/mcp"}


async def test_names_whose_tools_would_clash_are_refused(own, start):
    (own / "mcp.json").write_text('{"servers": {"a_b": {"disabled": true}}}')
    (servers := Servers(await start())).edit(None, "a.b", {"line": "run"})
    with pytest.raises(ConfigurationError, match="same prefix"):
        await servers.save()


async def test_it_says_when_the_settings_read_other_server_files(own, start):
    (own / "andy.toml").write_text("mcp_config = []")
    (servers := Servers(await start())).edit(None, "a", {"line": "run"})
    assert "mcp_config overrides it" in await servers.save()


def test_a_line_is_edited_around_its_secrets():
    line = f"run --api-key {KEY} --token=short --db pg://me:other-{KEY}@host --key=${{KEY}}"
    masked = MaskedLine(line)
    assert masked.shown == (
        "run --api-key ••••wxyz --token=••••• --db pg://me:••••••wxyz@host --key=${KEY}"
    )
    assert masked.restored(f"{masked.shown} -v") == f"{line} -v"
    with pytest.raises(ConfigurationError, match="Type it again"):
        masked.restored("run --api-key •••wxyz")
