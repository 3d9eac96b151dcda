"""Optional dependencies."""

import importlib.util
import sys


def require_extra(extra: str, *modules: str) -> None:
    if missing := [module for module in modules if importlib.util.find_spec(module) is None]:
        raise ImportError(f"This needs {missing[0]}, from the `{extra}` extra. {_advice(extra)}")


def _advice(extra: str) -> str:
    """Names the extra's own packages, since Andy's name could fetch a stranger's from an index."""
    from importlib import metadata  # slow to import

    try:
        declared = metadata.requires("andy-engine") or []
    except metadata.PackageNotFoundError:
        declared = []
    parts = (each.replace('"', "'").partition(";") for each in declared)
    packages = " ".join(f'"{name.strip()}"' for name, _, when in parts if f"'{extra}'" in when)
    if not packages:
        return f'In a checkout of Andy, run: pip install ".[{extra}]"'
    python = f'"{sys.executable}"' if " " in sys.executable else sys.executable
    if importlib.util.find_spec("pip") is None:  # uv makes environments without it
        return f"Run: uv pip install --python {python} {packages}"
    return f"Run: {python} -m pip install {packages}"
