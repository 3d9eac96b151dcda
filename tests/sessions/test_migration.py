"""A store that the first release's router wrote, with idle, paused and interrupted sessions."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import sqlalchemy as sa

from andy_engine.testing import call
from andy_tools import tool
from tests.support.agents import visible_text

KILLED = """
import asyncio, os, sys
import sqlalchemy as sa
from andy_engine import AndyContainer, Settings
die = lambda *a: "UPDATE andy_meta" in a[2] and os._exit(9)
sa.event.listen(sa.Engine, "after_cursor_execute", die)
asyncio.run(AndyContainer(settings=Settings(store=sys.argv[1])).sessions().list())
"""


@pytest.fixture(autouse=True)
def first_version(url, engine, tmp_path):
    (tmp_path / "store").mkdir()
    file = shutil.copy(
        Path(__file__).parent / "fixtures/store-v1-router.db", tmp_path / "store/andy.db"
    )
    if not url.startswith("sqlite"):
        (tables := sa.MetaData()).reflect(source := sa.create_engine(f"sqlite:///{file}"))
        for column in (column for table in tables.sorted_tables for column in table.columns):
            column.type, column.autoincrement = column.type.as_generic(), False
            if isinstance(column.type, sa.Boolean):
                column.server_default = sa.DefaultClause(sa.false())
        with source.connect() as old, engine.begin() as new:
            tables.create_all(new)
            for table in tables.sorted_tables:
                new.execute(table.insert(), old.execute(table.select()).mappings().all())


async def test_a_killed_migration_runs_again_and_every_session_carries_on(replica, sql, url):
    assert subprocess.run([sys.executable, "-c", KILLED, url]).returncode == 9
    assert sql("select version from andy_meta") == [(1,)]

    refund = tool(lambda order: f"Refunded {order}", name="refund", needs_approval=True)
    sessions, llm = await replica(
        ["Refunded.", call("refund", order="x", z=1), "Counted.", "Pickle."], [refund]
    )
    ada, bob = sessions.owned_by("ada lovelace"), sessions.owned_by("bob")
    assert {info.id: info.status for info in await ada.list()} == {
        "idle": "idle",
        "paused": "awaiting_input",
    }
    used = (await (await ada.get("idle")).state()).usage
    totals = sql("select ending, tokens from andy_sessions where owned_by = 'ada lovelace'")
    assert ("completed", used.total_tokens) in totals
    (waiting,) = await ada.waiting()
    assert (await (await ada.get("paused")).answer(waiting.request.id, approve=True)).success
    assert (await (await bob.get("interrupted")).resume()).response == "Counted."
    assert "And the lemons" in visible_text(llm.requests[-1])
    await (await ada.open("new", enable_memory=True)).run("My parrot?")
    assert "Pickle" in visible_text(llm.requests[-1])

    await sessions.owned_by("ada lovelace", namespace="staff").forget()
    assert [info.id for info in await sessions.list()] == ["web/bob/interrupted"]
