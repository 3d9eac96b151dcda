"""A store's threads. An executor makes a future for each call, which a commit cannot afford."""

import threading
import weakref
from collections.abc import Callable
from queue import SimpleQueue

Work = Callable[[], None]


class Threads:
    def __init__(self, count: int) -> None:
        queue: SimpleQueue[Work | None] = SimpleQueue()
        self.submit: Callable[[Work], None] = queue.put
        """The work must not raise."""
        self._threads = [
            threading.Thread(target=_serve, args=[queue], name="andy-store", daemon=True)
            for _ in range(count)
        ]
        self._end = weakref.finalize(self, queue.put, None)
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        """Blocks until what was submitted is done."""
        self._end()
        for thread in self._threads:
            thread.join()


def _serve(queue: "SimpleQueue[Work | None]") -> None:
    while (work := queue.get()) is not None:
        work()
        del work
    queue.put(None)
