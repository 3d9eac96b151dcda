"""Changing the models of a container that is running."""

import asyncio
import json

import pytest
from dependency_injector import providers

from andy_engine import AndyContainer, Settings
from tests.support.agents import until
from tests.support.wire import Say


def having(server, *names, key="first-key-0123", **more):
    models = {n: {"model": f"{n}-1", "base_url": server.url, "api_key": key} for n in names}
    return Settings(models=models, **more)


def calls(name, **arguments):
    return Say(calls=[("c", name, arguments)])


def asked(server):
    pairs = zip(server.bodies, server.headers, strict=True)
    return [(body["model"], headers["Authorization"].split()[1]) for body, headers in pairs]


@pytest.mark.parametrize("given", ["nothing", "a value", "a singleton"])
async def test_a_container_with_no_model_gets_one_and_keeps_its_parts(server, given):
    first = {"a value": Settings(), "a singleton": providers.Singleton(Settings, max_retries=3)}
    container = AndyContainer(**{"settings": first[given]} if given in first else {})
    server.always = "Hello."
    async with container.lifespan():
        pool, sessions = container.llm_providers(), container.sessions()
        await container.reconfigure(having(server, "a", "b", model="b", max_retries=9))
        assert (await (await sessions.open()).run("Hi")).response == "Hello."
        assert container.llm_providers() is pool and container.sessions() is sessions
    assert (list(pool.endpoints), pool.default) == (["a", "b"], "b")
    assert (container.settings().model, container.settings().max_retries) == ("b", 3)
    assert asked(server) == [("b-1", "first-key-0123")]


async def test_a_run_and_its_children_finish_on_what_they_had_and_all_is_closed(server):
    reached, may_go = asyncio.Event(), asyncio.Event()

    async def pause() -> str:
        """Wait."""
        reached.set()
        await may_go.wait()
        return "second-key-0123"

    kinds = {"explorer": {"model": "small"}}
    first = having(server, "big", "small", agent_types=kinds)
    container = AndyContainer(settings=first, tools=[pause])
    server.script(calls("pause"), calls("agent", task="Look", type="explorer"), "Seen.", "Done.")
    async with container.lifespan():
        session = await container.sessions().open(enable_delegation=True)
        running = asyncio.create_task(session.run("Go"))
        await reached.wait()
        kinds = {"critic": {"description": "Finds fault.", "model": "other"}}
        second = having(server, "new", "other", key="second-key-0123", agent_types=kinds)
        await container.reconfigure(second)
        may_go.set()
        assert (await running).response == "Done."
        server.script(calls("agent", task="Judge", type="critic"), "Poor.", "Done again.")
        assert (await session.run("Again")).response == "Done again."
    assert asked(server) == [
        *((name, "first-key-0123") for name in ("big-1", "big-1", "small-1", "big-1")),
        *((name, "second-key-0123") for name in ("new-1", "other-1", "new-1")),
    ]
    assert "second-key" not in json.dumps(server.bodies)
    await until(lambda: server.connections == 0)


async def test_only_an_instance_that_changed_is_built_anew(server, monkeypatch):
    def settings(thinking):
        same = {"model": "m", "base_url": server.url}
        models = {"same": same, "level": same | {"thinking": thinking}}
        return Settings(models=models | {"key": same | {"api_key_env": "MY_KEY"}})

    monkeypatch.setenv("MY_KEY", "before-0123")
    pool = (container := AndyContainer(settings=settings("low"))).llm_providers()
    before = {name: pool.get(name) for name in pool.endpoints}
    monkeypatch.setenv("MY_KEY", "after-0123")
    await container.reconfigure(settings("high"))
    assert [name for name in before if pool.get(name) is before[name]] == ["same"]
    assert pool.endpoints["level"].thinking == "high"


async def test_the_new_reviewer_is_asked(server, folder):
    rules = {"edit_mode": "auto", "trusted": True}
    shared = {"builtin_tools": True, "working_directory": folder, "permissions": rules}
    container = AndyContainer(settings=having(server, "a", "b", **shared))
    server.script(calls("write_file", path="x.txt", content="x"))
    server.always = "No."
    async with container.lifespan():
        await container.reconfigure(having(server, "a", "b", reviewer_model="b"))
        await container.agent().process_message("Write it")
    assert [name for name, _ in asked(server)][:2] == ["a-1", "b-1"]


async def test_commands_see_the_new_models(server):
    container = AndyContainer(settings=having(server, "old"))
    async with container.lifespan():
        session = await container.sessions().open()
        await container.reconfigure(having(server, "fresh"))
        model = container.sessions().commands.all()["model"]
        assert "fresh-1" in await model.handler(session, "")
        assert model.complete(session) == ["fresh"]


async def test_settings_that_change_for_each_tenant_are_still_refused(server):
    keys = iter(range(100))
    each = providers.Factory(lambda: having(server, "a", key=f"tenant-key-{next(keys)}"))
    container = AndyContainer(settings=each)
    with pytest.raises(TypeError, match="give it one Settings"):
        await container.reconfigure(having(server, "b"))
    with pytest.raises(ValueError, match="keeps the first"):
        container.agent()


async def test_a_model_that_a_definition_uses_cannot_go(server):
    container = AndyContainer(settings=having(server, "a", "b"), agents={"helper": {"model": "b"}})
    with pytest.raises(ValueError, match="'helper' uses the model 'b'"):
        await container.reconfigure(having(server, "a"))
    assert list(container.settings().models) == ["a", "b"]
