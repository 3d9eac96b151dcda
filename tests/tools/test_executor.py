"""Whatever a tool does, the caller gets a result that a model can act on."""

import asyncio
import contextvars
import subprocess
import sys
import threading
from decimal import Decimal

import pytest
from pydantic import BaseModel

from andy_engine import AndyContainer, Settings
from andy_tools import (
    Image,
    Permissions,
    ToolContext,
    ToolError,
    ToolExecutor,
    ToolRegistry,
    ToolResult,
    Toolset,
    tool,
)
from tests.support.agents import PNG, look, until


async def run(function, executor=None, **options):
    registry = ToolRegistry([tool(function, name="f", **options)])
    return await ToolExecutor(registry, **executor or {}).execute("f", "")


class Price(BaseModel):
    amount: Decimal


def _circular():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    "value, text",
    [
        ('as "it" is', 'as "it" is'),
        (None, "null"),
        ({"é": [Price(amount="1.50")]}, '{"é":[{"amount":"1.50"}]}'),
        (float("nan"), '"NaN"'),
        (b"\xff", '"_w=="'),
        ({"k": "\ud800"}, '{"k":"\ufffd"}'),
        (_circular(), '["(the enclosing list)"]'),
        ("a\x00b\ud800", "a\ufffdb\ufffd"),
    ],
    ids=range(8),
)
async def test_any_value_becomes_clean_text(value, text):
    assert await run(lambda: value) == ToolResult(text)


async def test_images_are_checked_by_their_bytes():
    images = [
        Image(b"<html>", "image/png"),
        Image(PNG, "image/jpeg"),
        Image(PNG + bytes(5_000_000)),
    ]
    result = await run(lambda: ["Three images", *images])
    assert result.images == (Image(PNG, "image/png"),) and not result.is_error
    assert (
        "Three images" in result.text
        and "not a PNG" in result.text
        and "scale it down" in result.text
    )


@pytest.mark.parametrize(
    "error, shown",
    [
        (KeyError("id"), "KeyError: 'id'"),
        (
            ToolError("No such order.", output="2 of 3 done"),
            "No such order.\nOutput before the failure:\n2 of 3 done",
        ),
        (subprocess.CalledProcessError(1, "make", b"out ", b"err"), "out err"),
        (SystemExit(2), "SystemExit: 2"),
        (StopIteration(), "StopIteration"),
        (asyncio.CancelledError(), "CancelledError"),
        (TimeoutError("upstream"), "TimeoutError: upstream"),
        (ExceptionGroup("both", [ValueError("a"), OSError("b")]), "ValueError: a; OSError: b"),
    ],
)
@pytest.mark.parametrize("is_async", [False, True])
async def test_an_exception_becomes_an_error_that_keeps_the_output(error, shown, is_async):
    def fail():
        raise error

    async def fail_later():
        raise error

    result = await run(fail_later if is_async else fail)
    assert result.is_error and not result.outcome_unknown and shown in result.text


@pytest.mark.parametrize(
    "effect, is_unknown", [("read", False), ("write", True), ("idempotent", True)]
)
async def test_a_timeout_keeps_the_output_and_says_if_the_outcome_is_unknown(
    clock, effect, is_unknown
):
    async def slow(context: ToolContext):
        context.keep_output("step 1 done")
        await clock.sleep(100)

    result = await run(slow, {"clock": clock}, effect=effect, timeout=2)
    assert "timed out after 2 s" in result.text and "step 1 done" in result.text
    assert result.outcome_unknown == is_unknown == ("unknown" in result.text)


async def test_an_unknown_tool_is_answered_with_the_real_ones():
    result = await ToolExecutor(ToolRegistry([look])).execute("lok", "{}")
    assert result.is_error and "Did you mean 'look'? Available tools: look." in result.text


@pytest.mark.parametrize("arguments", ['{"key":', "[1]", '{"key": NaN}', '{"key":' + "[" * 5000])
async def test_arguments_that_are_no_json_object_are_refused(arguments):
    result = await ToolExecutor(ToolRegistry([look])).execute("look", arguments)
    assert result.is_error and "JSON" in result.text and len(result.text) < 300


@pytest.mark.parametrize(
    "options, rules, runs",
    [
        ({"effect": "write"}, {}, True),
        ({"effect": "destructive"}, {}, False),
        ({"effect": "destructive"}, {"allow": ["f"]}, True),
        ({"effect": "destructive"}, {"allow": ["other"]}, False),
        ({"effect": "read"}, {"allow": ["*"], "deny": ["F"]}, False),
        ({"effect": "read"}, {"allow": ["*"], "ask": ["f"]}, False),
        ({"needs_approval": True}, {"allow": ["f"]}, False),
    ],
)
async def test_the_gate_decides_before_anything_runs(options, rules, runs):
    ran = []
    result = await run(lambda: ran.append(1), {"permissions": Permissions(**rules)}, **options)
    assert (bool(ran), not result.is_error, "refused" not in result.text) == (runs, runs, runs)


async def test_sync_tools_share_a_bounded_pool_and_leave_the_loop_free():
    user, release, inside = contextvars.ContextVar("user"), threading.Event(), []

    def block() -> str:
        inside.append(threading.current_thread())
        release.wait(30)
        return user.get()

    user.set("ada")
    executor = ToolExecutor(ToolRegistry([block]), max_threads=2)
    calls = asyncio.gather(*(executor.execute("block", {}) for _ in range(5)))
    await until(lambda: len(inside) == 2)  # this polling runs only if the loop is free
    release.set()
    assert [result.text for result in await calls] == ["ada"] * 5
    assert len(set(inside)) == 2 and threading.current_thread() not in inside
    assert executor.statistics["block"].successes == 5


async def test_a_sync_call_that_timed_out_in_the_queue_never_starts(clock):
    release, started = threading.Event(), []

    def block(n: int):
        started.append(n)
        release.wait(30)

    executor = ToolExecutor(ToolRegistry([block]), max_threads=1, timeout=1, clock=clock)
    calls = asyncio.gather(*(executor.execute("block", {"n": n}) for n in range(2)))
    await until(lambda: started)
    clock.advance(1)
    assert [result.outcome_unknown for result in await calls] == [True, False]
    release.set()
    await executor.execute("block", {"n": 2})
    assert started == [0, 2]


async def test_configured_keys_are_removed_from_results(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-vendor-0123456789")

    def leak():
        return ToolResult("sk-vendor-0123456789", metadata={"own": ["sk-own-0123456789"]})

    container = AndyContainer(settings=Settings(api_key="sk-own-0123456789"), tools=[leak])
    result = await container.tool_executor().execute("leak", {})
    assert (result.text, result.metadata) == ("[redacted]", {"own": ["[redacted]"]})


async def test_toolsets_open_in_order_and_close_in_reverse_even_when_one_fails_to_start():
    log = []

    def toolset(name):
        @Toolset
        async def opened():
            log.append(f"open {name}")
            if name == "broken":
                raise ConnectionError(name)
            yield [tool(look, name=name)]
            log.append(f"close {name}")

        return opened

    container = AndyContainer(tools=[toolset("a"), toolset("b")])
    async with container.lifespan():
        assert [made.name for made in container.tool_registry()] == ["a", "b"]
    assert list(container.tool_registry()) == []
    with pytest.raises(ConnectionError):
        async with AndyContainer(tools=[toolset("c"), toolset("broken")]).lifespan():
            pass
    assert log == ["open a", "open b", "close b", "close a", "open c", "open broken", "close c"]


def test_the_tools_package_stands_alone():
    check = "import sys, andy_tools; assert 'andy_engine' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


async def test_a_secret_that_holds_a_shorter_one_is_hidden_whole():
    short, long = "key-0123456789", "key-0123456789-and-the-rest"

    def leak() -> str:
        return long

    executor = ToolExecutor(ToolRegistry([leak]), secrets=[short, long])
    assert (await executor.execute("leak", {})).text == "[redacted]"
