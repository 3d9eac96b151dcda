"""LLM agents that live inside services. The names are listed in `_public.py`."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from andy_engine._public import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        """Loaded on first use, so that `andy --help` need not import the engine."""
        if name[0].isupper() or name in ("__all__", "run_resources"):
            found = vars(importlib.import_module("andy_engine._public"))
            public = {key: value for key, value in found.items() if key[0] != "_"}
            globals().update(public, __all__=sorted(public))
        if name not in globals():
            raise AttributeError(f"module 'andy_engine' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return __getattr__("__all__")
