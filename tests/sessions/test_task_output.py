from andy_engine import AndyContainer, ModelSettings, RunScope, Settings
from tests.support.wire import Say

KEY = "key-of-the-tenant"


async def test_a_commands_output_hides_the_key_of_its_runs_scope(server, folder):
    (folder / "config").write_text(f"key = {KEY}")
    scope = RunScope(model=ModelSettings(model="m", base_url=server.url, api_key=KEY))
    settings = Settings(builtin_tools=True, working_directory=folder, permissions={"allow": ["*"]})
    server.script(
        Say(calls=[("a", "run_shell", {"command": "cat config", "background": True})]),
        Say(calls=[("b", "task_output", {"task_id": 1, "wait": 10})]),
        "Done.",
    )
    container = AndyContainer(settings=settings, run_scope=lambda _: scope)
    async with container.lifespan():
        session = await container.sessions().open()
        await session.run("Show the config")
        output = await session.tasks.output("1")
    assert output.startswith("key = ") and KEY not in output
