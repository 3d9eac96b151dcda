"""From a function to what the model is told, and back to arguments."""

import enum
import functools
import runpy
import sys
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Literal

import jsonschema
import pytest
from dependency_injector import containers, providers
from dependency_injector.wiring import Provide, inject
from pydantic import BaseModel, Field

from andy_tools import ToolContext, ToolExecutor, ToolRegistry, tool


class Speed(enum.Enum):
    SLOW = "slow"
    FAST = "fast"


class Address(BaseModel):
    title: str
    lines: list[str] = []


@dataclass
class Parcel:
    to: Address
    grams: int


class Node(BaseModel):
    children: list["Node"] = []


class Repository:
    def __init__(self, name):
        self.name = name


class Host(containers.DeclarativeContainer):
    repository = providers.Singleton(Repository, "real")


@tool
def ship(
    context: ToolContext,
    parcel: Parcel,
    day: "date",
    speed: Speed = Speed.SLOW,
    mode: Literal["air", "sea"] | None = None,
    copies: Annotated[int, Field(ge=1, description="How many.")] = 1,
):
    """Ship a parcel.

    Args:
        parcel: What to send,
            and where.

    Returns:
        What was booked.
    """
    return repr((parcel, day, speed, mode, copies))


@tool(effect="read")
@inject
async def by_default(order: str, repository: Repository = Provide[Host.repository]) -> str:
    return f"{order} in {repository.name}"


@tool(effect="read")
@inject
def by_annotation(order: str, repository: Annotated[Repository, Provide[Host.repository]]) -> str:
    return f"{order} in {repository.name}"


async def run(function, arguments):
    registry = ToolRegistry([function])
    return await ToolExecutor(registry).execute(next(iter(registry)).name, arguments)


def test_hints_and_docstring_become_the_schema():
    properties = ship.parameters["properties"]
    description = "Ship a parcel.\n\nReturns:\n    What was booked."
    jsonschema.Draft202012Validator.check_schema(ship.parameters)
    assert (ship.name, ship.description, ship.effect) == ("ship", description, "write")
    assert list(properties) == ["parcel", "day", "speed", "mode", "copies"]
    assert ship.parameters["required"] == ["parcel", "day"]
    assert properties["parcel"]["description"] == "What to send, and where."
    assert properties["parcel"]["properties"]["to"]["properties"]["title"] == {"type": "string"}
    assert properties["speed"] == {"enum": ["slow", "fast"], "type": "string", "default": "slow"}
    assert properties["copies"] == {
        "type": "integer",
        "minimum": 1,
        "default": 1,
        "description": "How many.",
    }


@pytest.mark.parametrize(
    "section", [":param city: Where.", "Parameters\n----------\ncity : str\n    Where."]
)
def test_sphinx_and_numpy_docstrings_are_read_too(section):
    def weather(city: str): ...

    weather.__doc__ = f"Weather.\n\n{section}\n\nIn Celsius."
    assert tool(weather).description == "Weather.\n\nIn Celsius."
    assert tool(weather).parameters["properties"]["city"]["description"] == "Where."


async def test_arguments_arrive_as_their_declared_types():
    result = await run(
        ship,
        '{"parcel": {"to": {"title": "Dr"}, "grams": "5"}, "day": "2030-01-02", "speed": "fast"}',
    )
    assert result.text == repr(
        (Parcel(Address(title="Dr"), 5), date(2030, 1, 2), Speed.FAST, None, 1)
    )


async def test_every_problem_is_named_by_its_place():
    result = await run(ship, {"parcel": {"to": {}, "grams": 1}, "speed": "warp", "colour": "red"})
    assert result.is_error
    for expected in (
        "parcel.to.title: Field required",
        "day: Field required",
        "'slow' or 'fast'",
        "colour",
    ):
        assert expected in result.text


async def test_a_recursive_model_keeps_its_definitions():
    @tool
    def depth(node: Node) -> int:
        return 1 + max(map(depth, node.children), default=0)

    tree = {"node": {"children": [{"children": [{}]}]}}
    jsonschema.validate(tree, depth.parameters)
    assert (await run(depth, tree)).text == "3"


async def test_parameters_may_have_names_that_pydantic_reserves():
    def query(schema: str, json: bool, _id: int, model_config: int = Field(2, gt=0)):
        return [schema, json, _id, model_config]

    assert (await run(query, {"schema": "s", "json": True, "_id": 1})).text == '["s",true,1,2]'


async def test_json_in_a_string_is_decoded_only_where_the_schema_wants_it():
    def save(items: list[int], text: str, either: list[int] | str, to: Address | None):
        return [items, text, either, to]

    arguments = dict.fromkeys(["items", "text", "either"], "[1,2]") | {
        "to": '{"title": "[]", "lines": "[\\"a\\"]"}'
    }
    assert (
        await run(save, arguments)
    ).text == '[[1,2],"[1,2]","[1,2]",{"title":"[]","lines":["a"]}]'


async def test_a_ready_schema_is_sent_as_it_is_and_enforced():
    schema = {
        "type": "object",
        "properties": {"tags": {"type": "array", "maxItems": 1}},
        "required": ["tags"],
    }
    echo = tool(lambda **arguments: arguments, name="echo", parameters=schema)
    assert echo.parameters == schema
    assert (await run(echo, {"tags": "[1]"})).text == '{"tags":[1]}'
    assert "tags: [1, 2] is too long" in (await run(echo, {"tags": [1, 2]})).text


@pytest.mark.parametrize("injected", [by_default, by_annotation])
async def test_services_come_from_the_host_s_container_and_never_from_the_model(injected):
    host = Host(repository=Repository("fake"))
    host.wire(modules=[sys.modules[__name__]])
    try:
        assert list(injected.parameters["properties"]) == ["order"]
        assert (await run(injected, {"order": "A"})).text == "A in fake"
        assert (await run(injected, {"order": "A", "repository": "mine"})).is_error
    finally:
        host.unwire()


async def test_methods_and_partials_are_tools_too():
    class Orders:
        name = "shop"

        @tool(effect="read")
        def find(self, order: str) -> str:
            return f"{order} in {self.name}"

    @tool(effect="read")
    async def find(order: str, name: str) -> str:
        return f"{order} in {name}"

    for function in (Orders().find, functools.partial(find, name="shop")):
        (made,) = ToolRegistry([function])
        assert (made.effect, list(made.parameters["properties"])) == ("read", ["order"])
        assert (await run(function, {"order": "A"})).text == "A in shop"


def _service(repository: Repository): ...
def _unwired(repository=Provide[Host.repository]): ...
def _unknown(x: "Missing"): ...  # noqa: F821
def _generator():
    yield


@pytest.mark.parametrize(
    "function, options, fix",
    [
        (lambda: 1, {}, "set one with `name=`"),
        (_service, {}, "@inject"),
        (_unwired, {}, "put @inject"),
        (_unknown, {}, "module level"),
        (_generator, {}, "generator"),
        (lambda **_: 1, {"name": "f"}, "parameters="),
        (lambda **_: 1, {"name": "f", "parameters": {"properties": 3}}, "not a valid JSON Schema"),
        (ship, {"effect": "reed"}, "read, idempotent"),
        (ship, {"timeout": 0}, "positive"),
        (ship, {"efect": "read"}, "efect"),
    ],
)
def test_a_bad_definition_says_how_to_mend_it(function, options, fix):
    with pytest.raises((TypeError, ValueError), match=fix):
        tool(function, **options)


def test_a_name_cannot_be_taken_twice_nor_an_effect_hidden_by_a_wrapper():
    with pytest.raises(ValueError, match="Two tools are called 'ship'"):
        ToolRegistry([ship, ship])
    with pytest.raises(TypeError, match="outermost"):
        ToolRegistry([functools.wraps(ship)(lambda **arguments: ship(**arguments))])


async def test_the_model_cannot_set_what_the_host_bound_beside_a_ready_schema():
    bound = functools.partial(lambda tenant, **rest: tenant, tenant="acme")
    query = tool(bound, name="query", parameters={})
    assert (await run(query, {"text": "x", "rest": 1})).text == "acme"
    assert "tenant: this argument cannot be set" in (await run(query, {"tenant": "other"})).text


async def test_a_strict_model_takes_its_json_form():
    class Slot(BaseModel, strict=True):
        day: date
        speed: Speed

    def book(slot: Slot) -> int:
        return slot.day.year

    assert (await run(book, {"slot": {"day": "2030-01-02", "speed": "fast"}})).text == "2030"


LAZY_HINTS = """
from andy_tools import tool

def price(count: int) -> OnlyForTypeCheckers: ...
def charge(amount: list[OnlyForTypeCheckers]) -> str: ...

class Shop:
    @tool
    def branch(self, city: str) -> Shop: ...
"""


def test_lazy_hints_need_resolving_only_where_the_model_fills_them(tmp_path):
    header = "" if sys.version_info >= (3, 14) else "from __future__ import annotations"
    (source := tmp_path / "lazy.py").write_text(header + LAZY_HINTS)
    names = runpy.run_path(str(source))

    assert tool(names["price"]).parameters["required"] == ["count"]
    assert names["Shop"]().branch.parameters["required"] == ["city"]
    with pytest.raises(TypeError, match=r"'amount' cannot be resolved.*OnlyForTypeCheckers"):
        tool(names["charge"])
