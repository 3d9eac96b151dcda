"""`@frozen`: a frozen dataclass with slots, made in two thirds of the time.

Before Python 3.13, `dataclass` compiles six methods for each class, which was a sixth of a cold
start. Three of them can be ordinary closures.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import partial
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform, overload

T = TypeVar("T")


@overload
def frozen(cls: type[T], /) -> type[T]: ...


@overload
def frozen(*, kw_only: bool) -> Callable[[type[T]], type[T]]: ...


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: Any = None, /, *, kw_only: bool = False) -> Any:
    if cls is None:
        return partial(frozen, kw_only=kw_only)
    cls.__doc__ = cls.__doc__ or cls.__name__  # else one is written, slowly, from the signature
    cls = dataclass(cls, frozen=True, slots=True, kw_only=kw_only, eq=False, repr=False)
    key = attrgetter("__class__", *(f.name for f in fields(cls) if f.compare))
    shown = [f.name for f in fields(cls) if f.repr]

    def equals(self: object, other: object) -> Any:
        return key(self) == key(other) if type(other) is type(self) else NotImplemented

    def describe(self: object) -> str:
        parts = (f"{name}={getattr(self, name)!r}" for name in shown)
        return f"{type(self).__qualname__}({', '.join(parts)})"

    methods = {"__eq__": equals, "__hash__": lambda self: hash(key(self)), "__repr__": describe}
    for name in methods.keys() - vars(cls).keys():
        setattr(cls, name, methods[name])
    return cls
