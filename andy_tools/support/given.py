"""For the fields of settings, which validation converts: a `Path` may be given as a `str`.

Type checkers take a model's arguments from its fields. They read `Given[Path, str]` as a field
that holds a `Path`, and takes either. To Python and pydantic it is just `Path`.
"""

from typing import TYPE_CHECKING, Any, Generic, TypeVar

Held = TypeVar("Held")
Other = TypeVar("Other")


class Given(Generic[Held, Other]):
    if TYPE_CHECKING:

        def __get__(self, instance: object, owner: type) -> Held: ...
        def __set__(self, instance: object, value: Held | Other) -> None: ...

    else:

        def __class_getitem__(cls, types: tuple[Any, Any]) -> Any:
            return types[0]


def default(value: object) -> Any:
    """The default of a `Given` field."""
    return value
