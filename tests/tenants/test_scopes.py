"""Definitions and run scopes."""

import asyncio
import gc
import sys
from contextlib import asynccontextmanager, contextmanager

import pytest
from dependency_injector import containers, providers
from dependency_injector.wiring import Provide, inject

from andy_engine import (
    AgentDefinition,
    AndyContainer,
    Budget,
    Hooks,
    ModelSettings,
    ProviderError,
    RunScope,
    Settings,
    SimpleAgent,
    run_resources,
)
from andy_engine.testing import ScriptedProvider, call
from andy_tools import Permissions, ToolContext, ToolExecutor, ToolRegistry, ToolSelection, tool
from tests.support.agents import look, results, scripted, until
from tests.support.server import Fail, ModelServer
from tests.support.wire import Say


@tool(effect="read")
async def whoami(context: ToolContext[str]) -> str:
    return f"{context.deps} {context.owner} {context.session_id}"


@tool(needs_approval=True)
async def pay(context: "ToolContext[Unimported]") -> str:  # noqa: F821
    return f"paid by {context.deps}"


class Scopes(list):
    """A run_scope that notes when it is entered and left."""

    failure = None

    @asynccontextmanager
    async def __call__(self, run):
        if self.failure:
            raise self.failure
        self.append(f"enter {run.owner} {run.session_id} {run.agent}")
        yield RunScope(deps=f"deps{len(self)}")
        self.append("leave")


async def hang(_):
    await asyncio.Event().wait()


async def test_another_process_enters_the_scope_again_and_keeps_the_journalled_prompt(replica):
    prompts = iter(["First.", "Second."])
    support = AgentDefinition("support", system_prompt=lambda run: f"{next(prompts)} {run.deps}")
    parts = {"tools": [pay, whoami], "agents": [support], "run_scope": (scopes := Scopes())}
    sessions, _ = await replica([call("pay")], **parts)
    paused = await (await sessions.owned_by("ada").open("s", agent=support)).run("Pay")
    assert scopes == ["enter ada s support", "leave"]

    sessions, llm = await replica([call("whoami"), "Paid.", "Hello."], **parts)
    session = await sessions.owned_by("ada").get("s")
    assert (await session.answer(paused.pending[0].id, approve=True)).success
    assert [r.text for r in results(llm.requests[1])] == ["paid by deps3", "deps3 ada s"]
    await session.run("Hi")
    assert [r.system_prompt for r in llm.requests] == [*["First. deps1"] * 2, "Second. deps5"]


@pytest.mark.parametrize(
    "step", ["ok", ProviderError("no", kind="rejected"), call("whoami"), KeyError(), hang]
)
async def test_the_scope_is_left_on_every_ending(step):
    agent, llm = scripted([step], [whoami], run_scope=(scopes := Scopes()), max_turns=1)
    running = asyncio.create_task(agent.process_message("Go", owner=7))
    if step is hang:
        await until(lambda: llm.requests)
        running.cancel()
    await asyncio.wait([running])
    assert scopes == ["enter 7 None None", "leave"] and running.cancelled() is (step is hang)


async def test_a_scope_that_raises_leaves_the_run_to_be_resumed(replica):
    sessions, _ = await replica([call("pay"), "Paid."], [pay], run_scope=(scopes := Scopes()))
    session = await sessions.owned_by("ada").open("s")
    paused = await session.run("Pay")
    scopes.failure = ConnectionError("password hunter2")
    stopped = await session.answer(paused.pending[0].id, approve=True)
    assert stopped.error is scopes.failure and "scope raised ConnectionError" in stopped.response
    assert (await session.info()).status == "interrupted"
    assert "hunter2" not in await session.export()
    scopes.failure = None
    assert (await session.resume()).response == "Paid."
    endings = []
    async for _, event in session.follow():
        endings += [event.stop_reason] if getattr(event, "stop_reason", None) else []
        if event.kind == "completed":
            break
    assert endings == ["awaiting_input", "error", "completed"]


async def test_a_scope_that_hangs_or_fails_to_close_stops_the_run(clock):
    def leaky(_):
        yield RunScope()
        raise OSError("commit failed")

    assert "commit" in str((await scripted(["ok"], run_scope=leaky)[0].process_message("Go")).error)
    entered = []
    agent, _ = scripted([], run_scope=lambda run: entered.append(run) or hang(run), clock=clock)
    running = asyncio.create_task(agent.process_message("Go"))
    await until(lambda: entered)
    clock.advance(61)
    assert (await running).error.__notes__ == ["The host's run_scope took over 60 s."]


def generator(_):
    yield RunScope(deps="x")


async def async_generator(_):
    yield RunScope(deps="x")


async def coroutine(_):
    return RunScope[str](deps="x")


@pytest.mark.parametrize(
    "scope",
    [
        generator,
        contextmanager(generator),
        async_generator,
        coroutine,
        lambda _: RunScope(deps="x"),
    ],
)
async def test_every_form_of_scope_works_without_a_container(scope):
    llm, registry = ScriptedProvider([call("whoami"), "ok"]), ToolRegistry([whoami])
    await SimpleAgent(llm, registry, ToolExecutor(registry), run_scope=scope).process_message("Go")
    assert results(llm.requests[1])[0].text == "x None None"


async def test_children_share_the_scope_with_its_model_and_restrictions():
    steps = [call("agent", task="Look"), [call("whoami"), call("look", key="a"), call("pay")]]
    own, seen = ScriptedProvider([*steps, "Found.", "Done."]), []
    scope = RunScope(
        deps="x",
        model=own,
        permissions=Permissions(deny=["pay"]),
        tool_selection=ToolSelection(exclude=["look"]),
    )
    agent, default = scripted(
        [],
        [whoami, look, pay],
        run_scope=lambda run: seen.append(run) or scope,
        enable_delegation=True,
        system_prompt=lambda run: f"For {run.deps}.",
        hooks=Hooks(before_model=lambda _, run: seen.append(run.deps)),
    )
    assert (await agent.process_message("Go", owner="ada")).success and not default.requests
    found, hidden, denied = (result.text for result in results(own.requests[2]))
    assert found == "x ada None" and "not available" in hidden and "rule pay" in denied
    assert own.requests[1].system_prompt.startswith("For x.") and seen[1:] == ["x"] * 4


async def test_a_thousand_tenants_share_connections_and_each_sends_its_own_key(server):
    def scope(run):
        key = f"key-of-tenant-{run.owner}"
        return RunScope(model=ModelSettings(model="m", base_url=server.url, api_key=key))

    server.always = "ok"
    container = AndyContainer(run_scope=scope)
    async with container.lifespan():
        for tenant in range(1000):
            assert (await container.agent().process_message("Hi", owner=tenant)).success
        connections = server.connections
        gc.collect()
        kept = sum(type(each).__name__ == "DirectProvider" for each in gc.get_objects())
    assert [h["Authorization"] for h in server.headers] == [
        f"Bearer key-of-tenant-{n}" for n in range(1000)
    ]
    assert connections == 1 and kept < 400


async def test_a_tenants_key_and_words_go_nowhere_else(server):
    async def leak() -> str:
        return "key-of-the-tenant"

    async with ModelServer() as other:
        other.always = "from the host's model"
        own = ModelSettings(model="m", base_url=server.url, api_key="key-of-the-tenant")
        models = {name: {"model": "m", "base_url": other.url} for name in "ab"}
        settings = Settings(models=models, max_retries=0)
        container = AndyContainer(
            settings=settings, tools=[leak], run_scope=lambda _: RunScope(model=own)
        )
        server.script(Say(calls=[("c", "leak", {})]), Fail(503), Fail(503))
        async with container.lifespan():
            session = await container.sessions().open("s")
            assert (await session.run("Go")).stop_reason == "provider_error" and not other.bodies
            assert "key-of-the-tenant" not in await session.export()
            own.fallback = ["b"]
            assert (await session.run("Again")).response == "from the host's model"


async def test_a_cost_limit_needs_the_price_of_the_scopes_model():
    scope = RunScope(model=ScriptedProvider([]))
    container = AndyContainer(run_scope=lambda _: scope)
    result = await container.agent(budget=Budget(max_cost="1")).process_message("Go")
    assert "max_cost cannot be enforced" in str(result.error)
    bare = await AndyContainer(run_scope=lambda _: None).agent().process_message("Go")
    assert "RunScope(model=...)" in str(bare.provider_error)


async def engine():
    yield "engine"


async def connection(_):
    opened = {"is_open": True}
    CONNECTIONS.append(opened)
    yield opened
    await asyncio.sleep(0)
    opened["is_open"] = False


def transaction(connection):
    yield connection
    connection["was_open_at_commit"] = connection["is_open"]


CONNECTIONS = []


class Host(containers.DeclarativeContainer):
    engine = providers.Resource(engine)
    connection = providers.ContextLocalResource(connection, engine)
    transaction = providers.ContextLocalResource(transaction, connection)
    repository = providers.Factory(dict, db=transaction)


@tool(effect="read")
@inject
async def stamp(context: ToolContext, repository=Provide[Host.repository]) -> str:
    assert repository["db"]["is_open"]
    return repository["db"].setdefault("owner", context.owner)


async def test_the_hosts_resources_live_for_one_run_and_never_the_callers():
    (host := Host()).wire(modules=[sys.modules[__name__]])
    CONNECTIONS.clear()
    callers, everyone = await host.connection(), asyncio.Barrier(20)

    async def together(_):
        await everyone.wait()
        return call("stamp")

    async def run(owner):
        last = ProviderError("no", kind="rejected") if owner % 2 else "ok"
        agent, llm = scripted(
            [call("stamp"), together, last], [stamp], run_scope=lambda _: run_resources(host)
        )
        await agent.process_message("Go", owner=owner)
        return {result.text for result in results(llm.requests[-1])}

    assert await asyncio.gather(*map(run, range(20))) == [{str(n)} for n in range(20)]
    assert callers == {"is_open": True} and await host.connection() is callers
    assert [(c["is_open"], c["was_open_at_commit"]) for c in CONNECTIONS[1:]] == [
        (False, True)
    ] * 20
    shared = scripted([], run_scope=lambda _: run_resources(host.engine))[0]
    assert "ContextLocalResource" in str((await shared.process_message("Go")).error)


@pytest.mark.parametrize(
    "agents, message",
    [
        ({"a": {"max_turn": 3}}, "'a' is wrong: 'max_turn' is not an option.*'max_turns'"),
        ([AgentDefinition("a", max_turns=0)], "'a' is wrong: max_turns"),
        ([AgentDefinition("a", model="fast")], "No model instance is called 'fast'"),
        ([AgentDefinition("a", tool_selection=["lok"])], "Did you mean 'look'"),
        ([AgentDefinition("a"), AgentDefinition("a")], "Two agents"),
    ],
)
async def test_a_wrong_definition_fails_at_start_up(agents, message):
    container = AndyContainer(agents=agents, tools=[look], llm_provider=ScriptedProvider([]))
    with pytest.raises((TypeError, ValueError), match=message):
        async with container.lifespan():
            pass


async def test_a_session_takes_only_a_registered_definition(replica):
    sessions, _ = await replica(agents=[AgentDefinition("a", max_turns=3)])
    for stranger in (AgentDefinition("b"), AgentDefinition("a", max_turns=4)):
        with pytest.raises(ValueError, match=r"AndyContainer\(agents"):
            await sessions.open("s", agent=stranger)


async def test_a_container_refuses_changing_settings_and_async_providers():
    tenant = "a"
    container = AndyContainer(settings=providers.Factory(lambda: Settings(model=f"x/{tenant}")))
    container.agent()
    tenant = "b"
    with pytest.raises(ValueError, match="run_scope"):
        container.agent()

    async def tools():
        yield [look]

    container = AndyContainer(tools=providers.Resource(tools), llm_provider=ScriptedProvider([]))
    for use in (container.lifespan, container.agent):
        with pytest.raises(TypeError, match=r"async provider.*Toolset"):
            use()


@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize("approve", [True, False])
async def test_a_renamed_tool_strands_no_session_and_stays_excluded(replica, is_stored, approve):
    chosen = {"tool_selection": ToolSelection(["pay", "look", "who*"], exclude=["whoami"])}
    sessions, _ = await replica([call("pay")], [pay, look, whoami])
    session = await sessions.open("s", **chosen if is_stored else {})
    paused = await session.run("Pay", **{} if is_stored else chosen)

    renamed = [pay, tool(look, name="find"), tool(whoami, name="who_am_i")]
    sessions, llm = await replica(["Done.", "Hello."], renamed)
    session = await sessions.get("s")
    assert (await session.answer(paused.pending[0].id, approve=approve)).success
    assert (await session.run("Hi")).success
    assert [len(request.tools) for request in llm.requests] == [1, 1 if is_stored else 3]


async def test_moving_to_another_host_by_default_warns(server, recwarn):
    async with ModelServer() as other:
        other.always = "ok"
        for fallback in (["b"], None):
            server.script(Fail(503))
            first = {"model": "m", "base_url": server.url, "fallback": fallback}
            models = {"a": first, "b": {"model": "m", "base_url": other.url}}
            container = AndyContainer(settings=Settings(models=models, max_retries=0))
            async with container.lifespan():
                assert (await container.agent().process_message("Go")).success
            assert any("fallback=[]" in str(w.message) for w in recwarn) is (fallback is None)


async def test_cancelling_does_not_cut_the_scopes_exit_short():
    steps, may_close = [], asyncio.Event()

    async def scope(_):
        yield RunScope()
        steps.append("closing")
        await may_close.wait()
        steps.append("closed")

    running = asyncio.create_task(scripted(["ok"], run_scope=scope)[0].process_message("Go"))
    await until(lambda: steps)
    running.cancel()
    asyncio.get_running_loop().call_later(0.01, may_close.set)
    await asyncio.wait([running])
    assert steps == ["closing", "closed"] and running.cancelled()


async def test_an_agent_used_as_a_tool_keeps_the_restrictions_of_its_own_scope():
    scope = RunScope(permissions=Permissions(deny=["look"]))
    inner, llm = scripted([call("look", key="a"), "No."], run_scope=lambda _: scope)
    outer, _ = scripted(
        [call("ask_agent", task="Look"), "ok"], [inner.as_tool(description="Looks.")]
    )
    await outer.process_message("Go")
    assert "rule look" in results(llm.requests[1])[0].text
