"""Parts that a container builds once."""

import inspect
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from dependency_injector import providers

T = TypeVar("T")


class Shared:
    """Like a Singleton, but built anew while one of its inputs is overridden.

    A plain Singleton would keep the real tools and models inside a test's `override` block.
    """

    def __init__(self) -> None:
        self._built: dict[tuple[object, ...], Any] = {}
        self._lock = threading.RLock()

    def get(self, build: Callable[..., T], *inputs: Any, **on_demand: Any) -> T:
        key = (build, *[getattr(given, "last_overriding", given) for given in inputs])
        with self._lock:
            if key not in self._built:
                values = (value_of(i) if isinstance(i, providers.Provider) else i for i in inputs)
                self._built[key] = build(*values, **on_demand)
            built: T = self._built[key]
        return built

    def built_by(
        self, build: Callable[..., T], first: providers.Provider[Any] | None = None
    ) -> list[T]:
        """All that `build` has made, or only what it made from `first` as that now stands."""
        start = (build,) if first is None else (build, first.last_overriding)
        with self._lock:
            return [part for key, part in self._built.items() if key[: len(start)] == start]

    def forget(self, build: Callable[..., object]) -> None:
        with self._lock:
            self._built = {key: part for key, part in self._built.items() if key[0] is not build}


def once(
    cache: providers.Provider[Shared], build: Callable[..., T], *inputs: Any, **on_demand: Any
) -> providers.Provider[T]:
    """An input that is itself shared goes in as it is. Any other goes in as its `.provider`.

    `build` gets the providers in `on_demand` themselves, to call if it needs them.
    """
    uncalled = {name: each.provider for name, each in on_demand.items()}
    return providers.Callable(Shared.get, cache, build, *inputs, **uncalled)


def value_of(provider: Callable[[], T]) -> T:
    if inspect.isawaitable(value := provider()):
        raise TypeError(
            "AndyContainer was given an async provider, such as tools that depend on an async "
            "Resource. Await it and pass the value; or open what the tools need in a Toolset, for "
            "the whole lifespan, or in a run_scope, for each run."
        )
    return value
