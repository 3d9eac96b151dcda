"""Opening a store to look at it, which must neither create one nor upgrade it."""

import asyncio
import sqlite3
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from pathlib import Path

from andy_engine import AndyContainer
from andy_engine.cli.choices import UsageError
from andy_engine.cli.showing import visible
from andy_engine.stores import schema
from andy_engine.stores.store import Store

_OLDER = "The store is that of an older release, which could not open it once it was upgraded."


@asynccontextmanager
async def existing_store(container: AndyContainer, given: str | None) -> AsyncIterator[bool]:
    """Gives the container its store, and yields whether that is only a copy."""
    try:
        url = given if given is None or "://" in given else f"sqlite:///{given}"
        store = container.store() if url is None else Store(url)
    except ValueError as problem:
        raise UsageError(f"--store {problem}.") from None
    if (file := store.file) is not None and not await asyncio.to_thread(file.is_file):
        raise UsageError(f"There is no store at {file}. Name one with --store.")
    async with AsyncExitStack() as stack:
        stack.push_async_callback(store.aclose)
        if (version := await store.with_database(lambda database: database.version())) is None:
            raise UsageError("That database holds no sessions. Name another with --store.")
        if is_older := version < schema.VERSION:
            if file is None:
                raise UsageError(f"{_OLDER} Use a copy, or deploy this release first.")
            copy = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "copy.db"
            await asyncio.to_thread(_copy, file, copy)
            stack.push_async_callback((store := Store(f"sqlite:///{copy}")).aclose)
            print(visible(f"andy: {_OLDER} This reads a copy of {file}."), file=sys.stderr)
        container.store.override(store)
        yield is_older


def _copy(file: Path, copy: Path) -> None:
    with closing(sqlite3.connect(file)) as source, closing(sqlite3.connect(copy)) as target:
        source.backup(target)
