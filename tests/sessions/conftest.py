from contextlib import AsyncExitStack

import pytest
import sqlalchemy as sa

from andy_engine import AndyContainer, Settings
from andy_engine.testing import ScriptedProvider
from tests.support.agents import look


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/store/andy.db"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def engine(url):
    return sa.create_engine(
        url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sa.NullPool
    )


@pytest.fixture
def sql(engine):
    """Runs a statement on the store from outside, as an operator or a fault would."""

    def run(statement):
        with engine.begin() as connection:
            result = connection.exec_driver_sql(statement)
            return result.all() if result.returns_rows else None

    return run


@pytest.fixture
async def replica(url):
    """Starts one more container on the same database. Returns its sessions and its model."""
    async with AsyncExitStack() as stack:

        async def start(steps=(), tools=(look,), settings=None, **overrides):
            llm = steps if hasattr(steps, "complete") else ScriptedProvider(steps)
            chosen = Settings(store=url, **settings or {})
            container = AndyContainer(settings=chosen, tools=tools, llm_provider=llm, **overrides)
            await stack.enter_async_context(container.lifespan())
            return container.sessions(), llm

        yield start
