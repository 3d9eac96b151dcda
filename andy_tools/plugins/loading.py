"""Importing an approved plugin, so that what runs is what was hashed."""

import importlib
import importlib.machinery
import importlib.util
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from pathlib import Path

from andy_tools.plugins.manifest import Plugin


@contextmanager
def private_copy(files: Mapping[str, bytes]) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="andy_plugin_") as copy:
        for name, data in files.items():
            (path := Path(copy, name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
            path.chmod(0o700)  # modes are not hashed, so none may matter
        yield Path(copy)


@contextmanager
def imported(plugin: Plugin, files: Mapping[str, bytes]) -> Iterator[object]:
    """A folder is imported from a private copy, without its bytecode, as a package of its own."""
    module, _, attribute = plugin._origin.entry.partition(":")
    if plugin._origin.is_installed:
        yield reduce(getattr, (attribute or "tools").split("."), importlib.import_module(module))
        return
    with private_copy(files) as copy:
        package = copy.name
        spec = importlib.machinery.ModuleSpec(package, None, is_package=True)
        spec.submodule_search_locations = [str(copy)]
        sys.modules[package] = importlib.util.module_from_spec(spec)
        try:
            yield getattr(importlib.import_module(f"{package}.{module}"), attribute)
        finally:
            for name in [name for name in sys.modules if name.partition(".")[0] == package]:
                del sys.modules[name]
            sys.path_importer_cache.pop(str(copy), None)
