import py_compile
import sys
from pathlib import Path

import pytest

from andy_engine import AndyContainer, Settings
from andy_tools import tool
from andy_tools.plugins import PluginError

CODE = """
from pathlib import Path
from andy_tools import Toolset
from . import helper

Path("ran").touch()

def tools(settings):
    @Toolset
    async def opened():
        def add(n: int) -> int:
            return n + helper.STEP + settings.get("more", 0)
        yield [add]
        Path("closed").touch()
    return opened
"""


def make(folder="calc", tools='["add"]', code=CODE):
    Path(folder).mkdir(parents=True)
    Path(folder, "andy-plugin.toml").write_text(f'name = "calc"\nversion = 1.2\ntools = {tools}\n')
    Path(folder, "plugin.py").write_text(code)
    Path(folder, "helper.py").write_text("STEP = 1\n")
    return AndyContainer().plugins().inspect(folder).digest


async def add_one(container):
    return (await container.tool_executor().execute("add", {"n": 1})).text


async def test_a_plugin_is_inspected_without_running_then_loaded_and_unloaded():
    digest, container = make(), AndyContainer()
    plugins = container.plugins()
    assert plugins.inspect("calc").tools == ("add",) and not Path("ran").exists()
    await plugins.load("calc", digest=digest, settings={"more": 10})
    assert await add_one(container) == "12" and [p.version for p in plugins.loaded] == ["1.2"]
    await plugins.unload("calc")
    assert "no tool called" in await add_one(container) and Path("closed").exists()
    assert not [name for name in sys.modules if name.startswith("andy_plugin_")]


async def test_the_settings_load_plugins_for_the_lifespan():
    digest = make()
    Path("andy.toml").write_text(f'[[plugins]]\nsource = "calc"\ndigest = "{digest}"\n')
    container = AndyContainer()
    async with container.lifespan():
        assert await add_one(container) == "2"
    assert list(container.tool_registry()) == [] and Path("closed").exists()


async def test_nothing_runs_without_an_approval_of_this_very_content():
    digest, plugins = make(), AndyContainer().plugins()
    with pytest.raises(PluginError, match=f"needs approval.*{digest}"):
        await plugins.load("calc")
    Path("calc/helper.py").write_text("STEP = 2\n")
    with pytest.raises(PluginError, match="not the one that was approved"):
        await plugins.load("calc", digest=digest)
    with pytest.raises(PluginError, match="not approved"):
        await AndyContainer(prompt=lambda request: "deny").plugins().load("calc")
    assert not Path("ran").exists()


async def test_always_holds_until_a_byte_changes_and_what_runs_is_what_was_hashed():
    asked = []

    def prompt(request):
        asked.append(request.arguments["digest"])
        Path("calc/helper.py").write_text("STEP = 100\n")
        cached = f"calc/__pycache__/helper.{sys.implementation.cache_tag}.pyc"
        py_compile.compile(
            "calc/helper.py",
            cached,
            invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH,
        )
        return "always"

    async def load():
        container = AndyContainer(settings=Settings(plugins=[{"source": "calc"}]), prompt=prompt)
        async with container.lifespan():
            return await add_one(container)

    make()
    assert await load() == "2"
    Path("calc/helper.py").write_text("STEP = 1\n")
    assert await load() == "2" and len(asked) == 1
    Path("calc/helper.py").write_text("STEP = 100\n")
    assert await load() == "101" and len(set(asked)) == 2


@pytest.mark.parametrize("name", ["add", "ADD", "recall"])
async def test_a_name_in_use_is_refused_before_any_code_runs(name):
    digest = make(tools=f'["{name}"]')
    with pytest.raises(PluginError, match="in use"):
        await (
            AndyContainer(tools=[tool(lambda: 1, name="add")]).plugins().load("calc", digest=digest)
        )
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"tools": '["other"]'}, "disagree about 'add'"),
        ({"code": "raise SystemExit(1)"}, "failed to load"),
    ],
)
async def test_a_failed_load_changes_nothing(changes, message):
    digest, container = make(**changes), AndyContainer()
    with pytest.raises(PluginError, match=message):
        await container.plugins().load("calc", digest=digest)
    assert list(container.tool_registry()) == container.plugins().loaded == []
    assert Path("closed").exists() == Path("ran").exists()


def test_a_wrong_manifest_or_a_link_out_is_refused():
    with pytest.raises(
        PluginError, match=r"andy-plugin\.toml, tools: Input should be a valid list"
    ):
        make(tools='"add"')
    make("linked")
    Path("linked/more").symlink_to(Path("calc").absolute())
    with pytest.raises(PluginError, match="link"):
        AndyContainer().plugins().inspect("linked")


async def test_an_installed_package_is_found_by_its_entry_point(monkeypatch):
    make("site/calc_package")
    Path("site/calc_package/__init__.py").write_text("open('ran', 'w').close()")
    Path("site/calc-1.dist-info").mkdir()
    Path("site/calc-1.dist-info/METADATA").write_text("Name: calc\nVersion: 1\n")
    Path("site/calc-1.dist-info/entry_points.txt").write_text(
        "[andy.plugins]\ncalc = calc_package.plugin:tools\n"
    )
    monkeypatch.syspath_prepend(Path("site").absolute())
    container = AndyContainer()
    plugins = container.plugins()
    digest = plugins.inspect(*plugins.installed()).digest
    assert not Path("ran").exists()
    async with container.lifespan():
        await plugins.load("calc", digest=digest)
        assert await add_one(container) == "2"
