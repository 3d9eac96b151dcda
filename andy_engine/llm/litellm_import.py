"""Importing litellm, which takes seconds, without stalling the runs that share the process."""

import os
import threading
import warnings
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
    import litellm

    litellm.suppress_debug_info = True  # print no banner on errors
    return litellm
