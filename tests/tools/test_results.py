import asyncio
import itertools
import json
import os
import socket
import sqlite3
import threading
from collections import namedtuple
from dataclasses import dataclass
from typing import Annotated

import attrs
import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa
from pydantic import BaseModel, Field
from sqlalchemy import orm
from typing_extensions import Doc

from andy_engine import AndyContainer
from andy_engine.testing import ScriptedProvider, call
from andy_tools import File, ToolExecutor, ToolRegistry, Toolset, tool
from tests.support.agents import entries, scripted


async def outcome(function, arguments=None, **options):
    executor = ToolExecutor(ToolRegistry([tool(function, name="t", **options)]))
    return await executor.execute("t", arguments or {})


def rows(factory=None):
    (db := sqlite3.connect(":memory:")).row_factory = factory
    return db.execute("select 1 as id, 'Ada' as name, 7 as id")


@attrs.define
class Point:
    x: int
    _token: str = "private"


class Plain:
    def __init__(self):
        self.name, self._token = "Ada", "private"


@dataclass
class Holder:
    row: object


JOINED = [{"id": 1, "name": "Ada", "id (2)": 7}]


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: rows(sqlite3.Row).fetchall(), JOINED),
        (rows, JOINED),
        (lambda: Holder(rows(sqlite3.Row).fetchone()), {"row": JOINED[0]}),
        (lambda: namedtuple("Pair", "a b")(1, 2), {"a": 1, "b": 2}),
        (lambda: (Point(n) for n in range(2)), [{"x": 0}, {"x": 1}]),
        (lambda: {"who": Plain()}, {"who": {"name": "Ada"}}),
        (lambda: np.arange(2000), [*range(2000)]),
        (lambda: {np.int64(1): np.float32(0.5)}, {"1": 0.5}),
        (lambda: np.array(["2026-01-02"], "datetime64[D]"), ["2026-01-02"]),
        (lambda: pd.DataFrame({"n": range(99)}), [{"n": n} for n in range(99)]),
        (lambda: pd.DataFrame({"k": ["a"], "n": [2]}).groupby("k").sum(), [{"k": "a", "n": 2}]),
        (lambda: pd.DataFrame({"n": [1]}, [2024]), [{"index": 2024, "n": 1}]),
        (lambda: pd.Series([1, pd.NA], ["a", "b"]), {"a": 1, "b": None}),
    ],
)
async def test_the_model_gets_the_data(make, expected):
    assert json.loads((await outcome(lambda: make())).text) == expected


@pytest.mark.parametrize("make", [object, threading.Lock, itertools.count, socket.socket])
async def test_what_has_no_data_is_an_error_that_says_the_call_ran(make):
    result = await outcome(lambda: [value := make(), getattr(value, "close", int)()])
    assert result.is_error and "did run" in result.text and "0x" not in result.text


class Base(orm.MappedAsDataclass, orm.DeclarativeBase):
    pass


class Customer(Base):
    __tablename__ = "customer"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    password: orm.Mapped[str]


class Order(Base):
    __tablename__ = "orders"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    customer_id = orm.mapped_column(sa.ForeignKey("customer.id"))
    customer: orm.Mapped[Customer] = orm.relationship()


@pytest.mark.parametrize(
    "returned",
    [
        lambda db, order: [order],
        lambda db, _: db.query(Order),
        lambda db, _: db.scalars(sa.select(Order)),
        lambda db, _: db.execute(sa.select(Order.id, Order.customer_id)),
    ],
)
async def test_a_write_that_returns_a_lazy_query_is_read_in_its_thread(returned):
    sessions = []

    def place():
        Base.metadata.create_all(engine := sa.create_engine("sqlite://"))
        (db := orm.Session(engine)).add(order := Order(1, Customer(2, "hunter2")))
        db.commit()
        sessions.append(db)
        return returned(db, order)

    assert json.loads((await outcome(place)).text) == [{"id": 1, "customer_id": 2}]


async def test_a_write_whose_result_cannot_be_read_is_no_failure():
    def write():
        (cursor := rows()).connection.close()
        return cursor

    result = await outcome(write)
    assert not result.is_error and "did run" in result.text
    assert (await outcome(write, effect="read")).is_error


async def test_an_async_generator_that_is_returned_is_read():
    async def numbers():
        yield 1

    assert (await outcome(lambda: numbers())).text == "[1]"


async def test_a_write_that_never_got_a_thread_is_said_not_to_have_run():
    release, ran = threading.Event(), []
    write = tool(lambda: ran.append(1), name="write", timeout=0.05)
    tools = [tool(lambda: release.wait(), name="hold"), write]
    executor = ToolExecutor(ToolRegistry(tools), max_threads=1)
    holding = asyncio.create_task(executor.execute("hold", {}))
    await asyncio.sleep(0.01)
    result = await executor.execute("write", {})
    release.set()
    await holding
    assert "not run" in result.text and not result.outcome_unknown and not ran


async def test_an_exception_that_cannot_be_printed_ends_the_call():
    class BrokenError(Exception):
        def __str__(self):
            raise RuntimeError

    def fail():
        raise BrokenError

    assert "BrokenError" in (await outcome(fail)).text


@pytest.mark.filterwarnings("ignore:.*fork")
def test_sync_tools_run_after_a_fork():
    agent, _ = scripted(
        [call("pid"), "Done."] * 2, [tool(lambda: os.getpid(), name="pid", timeout=5)]
    )
    agent.process_message_sync("Go")
    if (child := os.fork()) == 0:
        agent.process_message_sync("Again")
        os._exit(entries(agent, "tool")[-1]["result"]["text"] != str(os.getpid()))
    assert os.waitpid(child, 0)[1] == 0


def test_a_toolset_outside_a_lifespan_warns():
    @Toolset
    async def opened():
        yield []

    with pytest.warns(match="lifespan"):
        AndyContainer(tools=[opened], llm_provider=ScriptedProvider([])).agent()


class Address(BaseModel):
    street: Annotated[str, "with its number"]


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    - day: the day to book\n    - to: where",
        "Args:\n- `day` (str): the day to book\n- `to`: where",
        "Parameters:\n  * **day** - the day to book\n  * **to** - where",
        "Args:\n    day: the day\n        to book\n    to: where",
    ],
)
def test_no_description_is_lost(section):
    def book(
        day: Annotated[str, "as DD.MM.YYYY"],
        to: Annotated[Address, Field(description="an address")],
        seats: list[Annotated[int, Doc("from 1")]] | None = None,
    ): ...

    book.__doc__ = f"Book.\n\n{section}"
    made = tool(book)
    day, to, seats = made.parameters["properties"].values()
    assert (made.description, day["description"]) == ("Book.", "the day to book as DD.MM.YYYY")
    assert (to["description"], seats["description"]) == ("where an address", "from 1")
    assert to["properties"]["street"]["description"] == "with its number"


@pytest.mark.parametrize("section", ["Args:\n    dya: misspelt", "Args:\n    Any day, misspelt"])
def test_a_description_that_fits_no_parameter_stays_in_the_tools(section):
    def book(day: str): ...

    book.__doc__ = f"Book.\n\n{section}"
    assert "misspelt" in tool(book).description


async def test_null_means_the_default_and_a_ready_schema_takes_a_quoted_number():
    def find(limit: int = 10, after: int | None = 5):
        return [limit, after]

    assert (await outcome(find, {"limit": None, "after": None})).text == "[10,null]"
    kinds = {"n": {"type": "integer"}, "code": {"type": "string"}, "skip": {"type": "boolean"}}
    given = {"n": "12", "code": "12", "skip": None}
    result = await outcome(lambda **got: got, given, parameters={"properties": kinds})
    assert json.loads(result.text) == {"n": 12, "code": "12"}


@pytest.mark.parametrize("wrap", [lambda file: {"invoice": file}, lambda file: iter([file])])
async def test_a_file_inside_a_value_is_attached(wrap):
    file = File(b"%PDF", "application/pdf")
    result = await outcome(lambda: wrap(file))
    assert result.files == (file,) and "(attached file 1)" in result.text
