"""Real commands: they end when they should, and leave nothing running."""

import asyncio
import gc
import os
import subprocess
import sys
from pathlib import Path

import pytest

from andy_engine import AndyContainer, Settings
from andy_engine.testing import ScriptedProvider, call
from andy_tools.builtin.sandbox import why_unavailable
from tests.support.agents import results, until

SLEEPER = "sleep 300 & echo $! > pid; echo started; wait"
needs_sandbox = pytest.mark.skipif(
    bool(why_unavailable()) and not os.environ.get("CI"), reason=f"no sandbox: {why_unavailable()}"
)


async def pid_in(folder):
    await until(lambda: (folder / "pid").exists() and (folder / "pid").read_text())
    return (folder / "pid").read_text().strip()


async def ended(pid):
    def state():
        return subprocess.run(
            ["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True
        ).stdout

    await until(lambda: state().strip()[:1] in ("", "Z"))
    return True


async def test_output_and_exit_code_come_back_and_there_is_no_input(use, folder):
    result = await use("run_shell", command="pwd; cat; printf '\\xff' >&2; exit 3")
    assert (result.text, result.is_error, result.metadata) == (
        f"{folder}\n\ufffd\n[exit code 3]",
        True,
        {"exit_code": 3},
    )


async def test_keys_are_not_in_its_environment(use, monkeypatch):
    secrets = {
        "OPENAI_API_KEY": "s3cr3t",
        "gh_token": "s3cr3t",
        "DATABASE_URL": "postgresql://me:s3cr3t@db/x",
    }
    for name, value in {**secrets, "COLOUR": "blue"}.items():
        monkeypatch.setenv(name, value)
    text = (await use("run_shell", command="env")).text
    assert "COLOUR=blue" in text and "s3cr3t" not in text


async def test_it_finishes_when_the_shell_does_and_ends_what_is_left(use, folder):
    assert (
        await use("run_shell", command="sleep 300 & echo $! > pid; echo hi")
    ).text == "hi\n[exit code 0]"
    assert await ended(await pid_in(folder))


@pytest.mark.parametrize("ending", ["timeout", "cancel"])
async def test_a_timeout_or_a_cancellation_ends_the_whole_group(builtins, folder, clock, ending):
    use = await builtins({"clock": clock}, allow=["run_shell"])
    running = asyncio.ensure_future(
        use("run_shell", command=f"trap '' TERM; echo early; {SLEEPER}", timeout=1)
    )
    pid = await pid_in(folder)
    clock.advance(1) if ending == "timeout" else running.cancel()
    await asyncio.wait([running])
    assert await ended(pid)
    assert running.cancelled() or (
        running.result().outcome_unknown and "early" in running.result().text
    )


async def test_long_output_keeps_both_ends_and_endless_output_is_ended(use):
    text = (await use("run_shell", command="seq 100000")).text
    assert text.startswith("1\n2\n") and text.endswith("100000\n[exit code 0]") and "[Cut: " in text
    endless = await use("run_shell", command="yes")
    assert endless.is_error and len(endless.text) < 16_000 and "[ended after" in endless.text


async def test_background_commands_can_be_listed_read_and_stopped(use, folder):
    assert (
        await use("run_shell", command=f"echo first; {SLEEPER}", background=True)
    ).text == "Started task 1."
    await use("run_shell", command="echo quick", background=True)
    pid = await pid_in(folder)
    assert (await use("task_output", task_id=2, wait=30)).text == "[exited with code 0]\nquick\n"
    assert (await use("task_output", task_id=2)).text == "[exited with code 0]\n"
    assert (await use("task_list")).text.startswith("1: running: echo first")
    await use("task_stop", task_id=1)
    assert await ended(pid) and "first" in (await use("task_output", task_id=1)).text
    assert (await use("task_stop", task_id=9)).is_error


@pytest.mark.parametrize("owner", ["agent", "container"])
async def test_a_background_command_is_its_agent_s_alone_and_ends_with_its_owner(folder, owner):
    llm = ScriptedProvider(
        [call("run_shell", command=SLEEPER, background=True), "ok", *[call("task_list"), "ok"] * 2]
    )
    settings = Settings(
        builtin_tools=True, working_directory=folder, permissions={"allow": ["run_shell"]}
    )
    container = AndyContainer(settings=settings, llm_provider=llm)
    async with container.lifespan():
        agent = container.agent()
        for each in (agent, agent, container.agent()):
            await each.process_message("go")
        assert [results(llm.requests[n])[-1].text[:10] for n in (3, 5)] == [
            "1: running",
            "There are ",
        ]
        pid = await pid_in(folder)
        if owner == "agent":
            del agent
            gc.collect()
            assert await ended(pid)
    assert await ended(pid)


async def test_a_command_does_not_outlive_a_killed_host(folder):
    program = f"""
import asyncio
from andy_engine import AndyContainer, Settings
settings = Settings(builtin_tools=True, permissions={{"allow": ["run_shell"]}})
executor = AndyContainer(settings=settings).tool_executor()
command = "sleep 0.2; {SLEEPER}"
asyncio.run(executor.execute("run_shell", {{"command": command}}))
"""
    with subprocess.Popen([sys.executable, "-c", program], cwd=folder) as host:
        pid = await pid_in(folder)
        host.kill()
    assert await ended(pid)


@needs_sandbox
async def test_the_sandbox_confines_writes_to_the_working_directory(builtins, folder):
    use = await builtins(allow=["run_shell"], sandbox=True)
    (folder / "link").symlink_to("../outside")
    inside = "mkdir a && echo x > a/f && mv a/f f && cat ../outside/marker.txt > /dev/null"
    inside += " && mktemp && yes | head -1"
    result = await use("run_shell", command=inside)
    assert not result.is_error and (folder / "f").read_text() == "x\n"
    assert not Path(result.text.split()[0]).parent.exists()
    for command in (
        "echo x > ../outside/new",
        "echo x >> link/marker.txt",
        "rm link/marker.txt",
        "truncate -s0 link/marker.txt",
    ):
        assert "Permission denied" in (await use("run_shell", command=command)).text
    assert [path.read_text() for path in (folder / "link").iterdir()] == ["outside marker\n"]


@needs_sandbox
@pytest.mark.parametrize("protocol", ["tcp", "udp"])
async def test_the_sandbox_has_no_network(builtins, use, server, protocol):
    command = f"exec 3<>/dev/{protocol}/127.0.0.1/{server.root.rpartition(':')[2]}"
    assert not (await use("run_shell", command=command)).is_error
    assert (
        await (await builtins(allow=["run_shell"], sandbox=True))("run_shell", command=command)
    ).is_error


async def test_with_no_sandbox_to_be_had_the_command_is_not_run(builtins, folder, monkeypatch):
    use = await builtins(allow=["run_shell"], sandbox=True)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        result = await use("run_shell", command="touch marker")
    assert "needs Linux" in result.text and not (folder / "marker").exists()
