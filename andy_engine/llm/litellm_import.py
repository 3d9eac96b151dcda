"""Importing litellm, which takes seconds, without stalling the runs that share the process."""

import gc
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

_LOCK = threading.Lock()


def load_litellm() -> Any:
    """Call this in a thread."""
    with _LOCK:
        return _import()


@cache
def _import() -> Any:
    os.environ.setdefault("LITELLM_OFFLINE_MODE", "true")  # fetch no tables or tokenizers
    os.environ.setdefault("LITELLM_MODE", "PRODUCTION")  # read no .env file
    warnings.filterwarnings("ignore", "Items? .* using the `ReadOnly` qualifier")  # its own types
    with _without_collections():
        import litellm

    litellm.suppress_debug_info = True  # print no banner on errors
    return litellm


@contextmanager
def _without_collections() -> Iterator[None]:
    """A collection holds every thread, for over half a second once litellm's objects exist.

    So none runs during the import, and what it leaves is exempt from later ones.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_enabled:
            gc.enable()
