"""Optional dependencies."""

import importlib.util


def require_extra(extra: str, *modules: str) -> None:
    if missing := [module for module in modules if importlib.util.find_spec(module) is None]:
        raise ImportError(
            f"This needs {missing[0]}, from the `{extra}` extra. "
            f'In a checkout of Andy, run: pip install ".[{extra}]"'
        )
