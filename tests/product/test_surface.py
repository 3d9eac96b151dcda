"""The promised names, signatures, flags and routes. A line may be added or widened, never lost.

Run this file to write `surface.txt` again.
"""

import enum
import importlib
import inspect
import re
from pathlib import Path

import typer
from fastapi import FastAPI
from pydantic import BaseModel

from andy_engine import AndyContainer
from andy_engine.cli.main import cli
from andy_engine.sessions.tasks import Tasks
from andy_engine.testing import ScriptedProvider
from andy_engine.web import create_router

PINNED = Path(__file__).with_name("surface.txt")
REFERENCE = (Path(__file__).parents[2] / "docs/api.md").read_text()
MODULES = re.findall(r"^## `(.*)`", REFERENCE, re.MULTILINE)
GIVEN_OUT = ("AgentIdentity", "OwnedSessions", "Session", "Sessions")
PYDANTIC_HOOKS = ("model_post_init", "settings_customise_sources")


def signature(function):
    parameters = [
        p.replace(annotation=p.empty)
        for name, p in inspect.signature(function).parameters.items()
        if name != "self" and not name.startswith("_")
    ]
    text = str(inspect.Signature(parameters))
    is_async = inspect.iscoroutinefunction(function)
    return re.sub(r"<(?!factory)[^>]*>", "...", text) + " async" * is_async


def members(name, cls):
    for key, member in sorted(vars(cls).items()):
        member = getattr(member, "__func__", member)
        if key[0] != "_" and key not in PYDANTIC_HOOKS and inspect.isfunction(member):
            yield f"{name}.{key}{signature(member)}"
        elif key[0] != "_" and isinstance(member, property):
            yield f"{name}.{key}"


def describe(name, value):
    if value is AndyContainer:
        yield from (f"{name}.{key}" for key in value.providers if key[0] != "_")
    elif not inspect.isclass(value):
        yield name + (signature(value) if inspect.isfunction(value) else "")
    elif issubclass(value, enum.Enum):
        yield from (f"{name}.{member.name} = {member.value}" for member in value)
    elif issubclass(value, BaseModel):
        for key, field in value.model_fields.items():
            yield f"{name}.{key}" + f" = {field.default!r}" * (
                not field.is_required() and not field.default_factory
            )
        yield from members(name, value)
    else:
        is_built = inspect.isfunction(value.__init__) and not getattr(value, "_is_protocol", False)
        yield name + (signature(value) if is_built and value.__name__ not in GIVEN_OUT else "")
        yield from members(name, value) if value.__name__ != "Store" else ()


def flags(words, command):
    yield " ".join([words, *(flag for p in command.params for flag in p.opts)])
    for name, inner in getattr(command, "commands", {}).items():
        yield from flags(f"{words} {name}", inner)


def unexported_classes():
    """Those of objects that the container or a session hands out."""
    container = AndyContainer(llm_provider=ScriptedProvider([]))
    return {
        "children": type(container.agent().children),
        "media": type(container.media()),
        "budgets": type(container.budgets()),
        "commands": type(container.sessions().commands),
        "tasks": Tasks,
    }


def surface():
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))
    for name, cls in unexported_classes().items():
        yield from members(name, cls)
    pool = type(AndyContainer().llm_providers())
    yield from (
        f"llm_providers.{key}{signature(getattr(pool, key))}" for key in ("get", "list_models")
    )
    yield from flags("andy", typer.main.get_command(cli))
    (app := FastAPI()).include_router(create_router(AndyContainer(), authenticate=lambda: "u"))
    for path, methods in app.openapi()["paths"].items():
        for method, route in methods.items():
            yield " ".join(
                [method.upper(), path, *(p["name"] for p in route.get("parameters", ()))]
            )


def test_the_surface_is_as_pinned():
    assert list(surface()) == PINNED.read_text().splitlines()


def test_the_reference_lists_every_public_name():
    for module, section in zip(MODULES, REFERENCE.split("\n## ")[1:], strict=True):
        listed = set(re.findall(r"`(\w+)`", section)) - {module}
        assert listed == set(importlib.import_module(module).__all__)


def lacks_docstring(value):
    """A dataclass that has none is given its signature as one."""
    text = value.__doc__ or ""
    return not text or text.startswith(f"{getattr(value, '__name__', '')}(")


def undocumented(name, value):
    if lacks_docstring(value):
        yield name
    if inspect.isclass(value) and value.__name__ != "Store":
        for base in (b for b in value.__mro__ if b.__module__.startswith("andy_")):
            for key, member in vars(base).items():
                member = getattr(member, "__func__", member)
                is_code = inspect.isfunction(member) or isinstance(member, property)
                is_public = key[0] != "_" and key not in PYDANTIC_HOOKS
                if is_public and is_code and not inspect.getdoc(getattr(value, key)):
                    yield f"{name}.{key}"


def test_every_public_name_has_a_docstring():
    public = unexported_classes() | {
        name: value
        for module in map(importlib.import_module, MODULES)
        for name in module.__all__
        if inspect.isclass(value := getattr(module, name)) or inspect.isfunction(value)
    }
    assert [found for each in public.items() for found in undocumented(*each)] == []


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in surface()))
