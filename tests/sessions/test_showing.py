"""What a terminal needs of a session: its past, its size, side questions and exports."""

import asyncio
from contextlib import AsyncExitStack, aclosing

import pytest

from andy_engine import AndyContainer, AssistantMessage, Hooks, Settings, Usage
from andy_engine.testing import call, hang
from andy_tools import ToolResult, tool
from tests.support.agents import collect, kinds, look, notices, until, user_texts, visible_text
from tests.support.cast import Cast, after

DIFF = "--- a\n+++ a\n@@ -1 +1 @@\n-old\n+new\n"


@tool
def edit() -> ToolResult:
    """Edit."""
    return ToolResult("Edited.", metadata={"diff": DIFF})


class Stalling(Cast):
    """Streams some words before a step that hangs."""

    async def complete(self, request, deltas=None):
        replies = sum(isinstance(m, AssistantMessage) for m in request.messages)
        if self.scripts[user_texts(request)[0]][replies] is hang:
            deltas.text("Half a thou")
        return await super().complete(request, deltas)


@pytest.fixture
async def opened():
    """Opens the one session in a container of its own, as a new process would."""
    async with AsyncExitStack() as stack:

        async def start(scripts, settings=None, prompt=None, **options):
            llm = Stalling(scripts)
            container = AndyContainer(
                settings=Settings(**settings or {}),
                tools=[look, edit],
                llm_provider=llm,
                prompt=prompt,
            )
            await stack.enter_async_context(container.lifespan())
            return await container.sessions().open("s", **options), llm

        yield start


TREE = {
    "root": [[call("edit"), call("agent", task="find")], "Done.", "Second answer."],
    "find": [call("look", key="a"), "Found.", "Found more."],
}


async def test_history_has_children_diffs_and_every_charge(opened):
    first, _ = await opened(TREE, enable_delegation=True)
    live = [event async for event in first.stream("root")]
    await first.side_question("Why?")
    session, _ = await opened({})
    events = await session.history()

    def steps(events):
        return [(e.kind, e.origin) for e in events if e.kind.startswith(("tool", "model", "mess"))]

    assert steps(events) == [*steps(live), ("model_called", ("aside",))]
    assert next(e for e in events if e.kind == "tool_called").result.metadata["diff"] == DIFF
    paid = sum((e.usage for e in events if e.kind == "model_called"), Usage())
    assert paid == (await session.state()).usage and paid.total_tokens == 550


async def test_context_size_follows_the_conversation_without_a_request(opened):
    session, llm = await opened({"word " * 4000: [hang]}, max_context_tokens=50_000)
    empty, limit = await session.context_size()
    await session.submit("word " * 4000)
    await until(lambda: llm.requests)
    during = await session.context_size()
    await session.cancel()
    assert limit == 50_000 and 0 < empty < 1000 and during[0] > empty + 3000
    assert await (await opened({}))[0].context_size() == during
    await session.clear()
    assert await session.context_size() == (empty, limit)


async def test_a_side_thread_reaches_only_the_sessions_own_listeners(opened):
    go, asked = asyncio.Event(), []
    script = [after(go, "Done."), call("read_file", path="../outside/marker.txt"), "An aside."]
    session, llm = await opened(
        {"root": script}, {"builtin_tools": True}, lambda request: asked.append(request) or "once"
    )
    heard = collect(session.events)

    async def follow():
        async with aclosing(session.follow()) as events:
            async for _, event in events:
                yield event
                if event.kind == "completed":
                    return

    async def gather(events):
        return [event async for event in events]

    readers = asyncio.gather(gather(follow()), gather(session.stream("root")))
    await until(lambda: llm.requests)
    await session.side_question("And then?", earlier=[("Why?", "Because.")])
    go.set()
    for events in await readers:
        assert {event.origin for event in events} == {()}
    assert user_texts(llm.last("root")) == ["root", "Why?", "And then?"]
    assert "".join(e.text for e in heard if e.kind == "text_delta" and e.origin) == "An aside."
    assert [request.context.session_id for request in asked] == ["s"]
    stored = await session.export()
    assert not any(words in stored for words in ("Why?", "marker", "An aside"))
    with pytest.raises(TypeError, match="pairs"):
        await session.side_question("?", earlier=["Why?"])


@pytest.mark.parametrize(
    "keep_text, hooks, is_kept",
    [(True, [], True), (False, [], False), (True, [Hooks(after_model=lambda *_: None)], False)],
)
async def test_interrupted_text_is_kept_on_request_unless_a_guard_was_due(
    opened, keep_text, hooks, is_kept
):
    session, llm = await opened({"root": [hang]}, hooks=hooks)
    await session.submit("root")
    await until(lambda: llm.requests)
    await session.cancel(keep_text=keep_text)
    session, llm = await opened({"root": ["Again.", "Again."]}, hooks=hooks)
    replies = [e.message for e in await session.history() if e.kind == "model_replied"]
    assert [(m.text, m.finish) for m in replies] == [("Half a thou", "interrupted")] * is_kept
    assert (await session.run("Go on")).response == "Again."
    assert ("Half a thou" in visible_text(llm.last("root"))) == is_kept
    assert notices(llm.last("root")) == ["interrupted"] * is_kept


async def test_a_childs_interrupted_text_is_kept_too(opened):
    scripts = {"root": [call("agent", task="find")], "find": [hang]}
    session, llm = await opened(scripts, enable_delegation=True)
    await session.submit("root")
    await until(lambda: llm.requests["find"])
    await session.cancel(keep_text=True)
    assert "(interrupted)\n\n> Half a thou" in await session.export("markdown", child="agent-1")


@pytest.mark.parametrize("status", ["completed", "pending"])
async def test_only_an_unfinished_plan_comes_back(replica, status):
    plan = call("update_plan", items=[{"text": "Paint the fence", "status": status}])
    looks = [call("look", key=key) for key in "abcd"]
    sessions, llm = await replica([plan, *looks, "Done.", "Green."])
    await (session := await sessions.open(enable_planning=True)).run("Work")
    await session.compact()
    events = [event async for event in session.stream("What paint is the fence?")]
    assert ("Paint the fence" in visible_text(llm.requests[-1])) == (status == "pending")
    assert ((await session.state()).plan is not None) == (status == "pending")
    assert "plan_changed" not in kinds(events)


async def test_an_export_is_a_timeline_of_all_or_part(opened, folder):
    session, _ = await opened(
        TREE, enable_delegation=True, working_directory=folder, system_prompt="Be brief."
    )
    await session.run("root")
    await session.children.send("agent-1", "<more>")
    await session.run("Second")

    def in_order(text, *pieces):
        for piece in pieces:
            assert piece in text
            text = text.partition(piece)[2]

    in_order(
        readable := await session.export("markdown"),
        *(f"Folder: `{folder}`", "Model: `cast`", "600 tokens in", "Called `edit"),
        *(f"```diff\n{DIFF}```", "Called `agent", "<details>", "Called `look", "</details>"),
        *("Done.", "agent-1 (general): &lt;more&gt;", "Found more.", "</details>", "Second"),
    )
    assert "value of a" not in readable and "Be brief." not in readable
    last = await session.export("full-markdown", turns=1)
    in_order(last, "the last 1 of 2", "100 tokens in", "> Second", "Be brief.", "Second answer.")
    assert "Done." not in last and await session.export("markdown", turns=9) == readable
    child = await session.export("full-markdown", child="agent-1")
    in_order(child, "300 tokens in", "You are a sub-agent", "value of a", "Found more.")
    assert "Done." not in child
    assert await session.export(child="agent-1") == await session.children.transcript("agent-1")
    await session.compact()
    assert "compressed here" in await session.export("markdown")
    for wrong in ({"turns": 1}, {"format": "markdown", "turns": 0}, {"child": "agent-2"}):
        with pytest.raises((ValueError, LookupError), match=r"turns|no agent"):
            await session.export(**wrong)
