"""The data in what a tool returns. Libraries' objects are known by shape, and none is imported."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, is_dataclass
from datetime import date, time, timedelta
from enum import Enum
from itertools import islice
from types import SimpleNamespace
from typing import Any

MAX_ITEMS = 1_000_000
"""The most items that are read from an iterator, which may have no end."""
_SCALARS = frozenset({str, int, float, bool, type(None)})
_KNOWN_TO_JSON = (str, int, float, bytes, bytearray, Enum, date, time, timedelta, re.Pattern)
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_QUERY_METHODS = ("all", "fetchall", "iterator")


class NoDataError(ValueError):
    """Says what could not be shown, in words meant for the model."""


def plain_data(
    value: Any,
    stand_in: Callable[[object], str | None] = lambda _: None,
    parents: tuple[int, ...] = (),
) -> Any:
    """What JSON can hold of `value`. It runs a lazy query, and never loads a relation."""
    kind = type(value)
    if kind in _SCALARS or kind.__name__ in ("NAType", "NaTType"):
        return value if kind in _SCALARS else None
    if id(value) in parents:
        return f"(the enclosing {kind.__name__})"
    if kind is not dict and kind is not list:
        if isinstance(value, _KNOWN_TO_JSON) or _is_pydantic(value):
            return value
        if (text := stand_in(value)) is not None:
            return text
        parents, value = (*parents, id(value)), _opened(value)
        if not isinstance(value, dict | list):
            return value
    parents = (*parents, id(value))
    if isinstance(value, list):
        return [v if type(v) in _SCALARS else plain_data(v, stand_in, parents) for v in value]
    return {
        k if isinstance(k, (*_KNOWN_TO_JSON, tuple)) else str(k): (
            v if type(v) in _SCALARS else plain_data(v, stand_in, parents)
        )
        for k, v in value.items()
    }


def _is_pydantic(value: object) -> bool:
    return hasattr(type(value), "__pydantic_serializer__") and not _is_mapped(value)


def _is_mapped(value: object) -> bool:
    return "_sa_instance_state" in getattr(value, "__dict__", ())


def _opened(value: Any) -> Any:
    """One level of it: a dict, a list or a scalar."""
    kind: Any = type(value)
    if isinstance(value, type):
        return value.__name__
    if isinstance(value, Mapping):
        return dict(value.items())
    if (record := _declared_fields(value)) is not None:
        return record
    if (table := _table(value)) is not None:
        return table
    if hasattr(kind, "tolist") and not hasattr(kind, "keys"):
        return _array(value)
    is_query = any(hasattr(kind, name) for name in _QUERY_METHODS) and isinstance(value, Iterable)
    if is_query and (columns := getattr(value, "description", None)):  # a database cursor
        names = [column[0] for column in columns]
        return [_record(names, row) if type(row) is tuple else row for row in _items(value)]
    if hasattr(kind, "keys") and hasattr(kind, "__getitem__"):
        values = value.values() if callable(getattr(kind, "values", None)) else value
        return _record(value.keys(), values)
    if not is_query and kind.__str__ is not object.__str__ and not _ADDRESS.search(str(value)):
        return str(value)
    return _items(value) if isinstance(value, Iterable) else _attributes(value)


def _declared_fields(value: Any) -> dict[str, Any] | None:
    kind = type(value)
    if _is_mapped(value):
        return _mapped_fields(value)
    if hasattr(kind, "_asdict"):
        return _record(value._fields, value)
    if columns := getattr(getattr(kind, "_meta", None), "concrete_fields", None):  # Django
        return _public(value, (c.attname for c in columns if c.attname in vars(value)))
    if hasattr(kind, "_meta") and "__data__" in getattr(value, "__dict__", ()):  # peewee
        return dict(value.__data__)
    if is_dataclass(value):
        return _public(value, (field.name for field in fields(value)))
    if hasattr(kind, "__attrs_attrs__"):
        return _public(value, (field.name for field in kind.__attrs_attrs__ if field.repr))
    names = getattr(kind, "__struct_fields__", None)
    return None if names is None else _public(value, names)


def _mapped_fields(value: Any) -> dict[str, Any]:
    """A commit expires an object's columns, so those are read again. Deferred ones are not."""
    state = vars(value)["_sa_instance_state"]
    columns = [c.key for c in state.mapper.column_attrs if not c.deferred or c.key in vars(value)]
    if state.detached and state.expired_attributes & {*columns}:
        raise NoDataError(
            f"the {type(value).__name__} was expired by a commit, and its session has closed"
        )
    loaded = [relation.key for relation in state.mapper.relationships if relation.key in state.dict]
    return _public(value, [*columns, *loaded])


def _table(value: Any) -> list[Any] | None:
    for method in ("to_dicts", "to_pylist"):  # Polars and Arrow
        if hasattr(type(value), method):
            return list(getattr(value, method)())
    if not hasattr(type(value), "itertuples"):
        return None
    has_labels = any(value.index.names) or [*value.index] != [*range(len(value))]
    frame = value.reset_index(allow_duplicates=True) if has_labels else value
    return [_record(frame.columns, row) for row in frame.itertuples(index=False, name=None)]


def _array(value: Any) -> Any:
    dtype = getattr(value, "dtype", None)
    if names := getattr(dtype, "names", None):
        return list(value) if value.ndim else {name: value[name] for name in names}
    return (value.astype(str) if getattr(dtype, "kind", "") in ("m", "M") else value).tolist()


def _record(names: Iterable[object], values: Iterable[object]) -> dict[str, Any]:
    """A join often has two columns of one name."""
    record, seen = {}, Counter[str]()
    for name, value in zip(map(str, names), values, strict=True):
        seen[name] += 1
        record[name if seen[name] == 1 else f"{name} ({seen[name]})"] = value
    return record


def _items(value: Iterable[Any]) -> list[Any]:
    if len(items := list(islice(value, MAX_ITEMS + 1))) > MAX_ITEMS:
        raise NoDataError(f"the {type(value).__name__} has over {MAX_ITEMS:,} items")
    return items


def _attributes(value: Any) -> Any:
    """A class that writes its own `repr` has chosen what to show, so it is not looked into."""
    kind: Any = type(value)
    if kind.__repr__ is object.__repr__ or kind is SimpleNamespace:
        slots = (n for base in kind.__mro__ for n, v in vars(base).items() if _is_slot(v))
        names = [*getattr(value, "__dict__", ()), *(n for n in slots if hasattr(value, n))]
        if found := _public(value, names):
            return found
    elif not re.search(r"^<|\.\.\.|…| at 0x", shown := repr(value)):
        return shown
    raise NoDataError(f"a {kind.__name__} has no form as data")


def _is_slot(member: object) -> bool:
    return type(member).__name__ == "member_descriptor"


def _public(value: object, names: Iterable[str]) -> dict[str, Any]:
    return {n: getattr(value, n) for n in names if not n.startswith("_") or n == "_id"}
