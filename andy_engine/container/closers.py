"""What a lifespan has yet to close."""

from collections.abc import Awaitable, Callable


class Closers:
    """What the lifespan must close, last first, of the parts that are built only when asked for."""

    def __init__(self) -> None:
        self.is_open = False
        self.of_runs: list[Callable[[], Awaitable[None]]] = []
        self.of_tools: list[Callable[[], Awaitable[None]]] = []
