"""Folds as bytes. A snapshot is only a cache, so one that is in any doubt is ignored.

It is a pickle, which covers every field of every fold with no list to keep up. Only the folds' own
classes are loaded, and only from a snapshot that the same source files wrote.
"""

import asyncio
import copyreg
import hashlib
import io
import logging
import pickle
import sys
import zlib
from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

from pydantic_core import from_json, to_json

from andy_engine.sessions.history import BLOB_BYTES
from andy_engine.stores.store import Store
from andy_tools.attachments import Attachment, File, Image
from andy_tools.support.logs import log

T = TypeVar("T")
_FOLDS = (
    *(f"andy_engine.{package}" for package in ("journal", "context", "policies")),
    *("andy_engine.events.replay", "andy_engine.sessions.folds", "andy_engine.sessions.summary"),
    *("andy_tools.attachments", "andy_tools.results"),
)
_PLAIN = {"deque", "defaultdict", "Counter", "Decimal", "PosixPath", "WindowsPath"}


async def save(store: Store, session: str, fold: object, length: int, spacing: int) -> None:
    mark = await store.read(lambda db: db.journals.mark(session, length))
    data, images = await asyncio.to_thread(_dump, fold, mark)
    if images:
        await store.write(lambda db: db.journals.save_blobs(session, images))
    await store.write(
        lambda db: db.journals.save_snapshot(
            session, _kind(type(fold)), length, mark, data, spacing
        )
    )


async def load(store: Store, session: str, kind: type[T], most: int | None) -> T | None:
    row = await store.read(lambda db: db.journals.snapshot(session, _kind(kind), most))
    if row is None:
        return None
    _, data, mark = row
    try:
        header, _, body = bytes(data).partition(b"\n")
        *stamp, hashes = from_json(header)
        if stamp != [mark]:
            return None
    except (ValueError, TypeError):
        return None
    images = await store.read(lambda db: db.journals.blobs(hashes)) if hashes else {}
    try:
        fold = await asyncio.to_thread(lambda: _Unpickler(zlib.decompress(body), images).load())
    except Exception as error:
        log(logging.WARNING, "snapshot_ignored", error=type(error).__name__)
        return None
    return fold if isinstance(fold, kind) else None


def _dump(fold: object, mark: str) -> tuple[bytes, dict[str, bytes]]:
    """The snapshot, and the images and files that it names by hash."""
    images: dict[str, bytes] = {}

    def apart(image: Attachment) -> tuple[Any, ...]:
        labels = (image.media_type, image.name) if isinstance(image, File) else (image.media_type,)
        if len(image.data) < BLOB_BYTES:
            return type(image), (image.data, *labels)
        images[digest := hashlib.sha256(image.data).hexdigest()] = image.data
        return _stored_image, (type(image), digest, *labels)

    pickler = pickle.Pickler(body := io.BytesIO(), protocol=5)
    pickler.dispatch_table = {**copyreg.dispatch_table, Image: apart, File: apart}
    pickler.dump(fold)
    header = to_json([mark, list(images)])
    return b"%b\n%b" % (header, zlib.compress(body.getvalue(), 1)), images


def _stored_image(
    kind: type[Attachment], digest: str, *labels: str, images: Mapping[str, bytes]
) -> Attachment:
    return kind(images[digest], *labels)


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, images: Mapping[str, bytes]) -> None:
        super().__init__(io.BytesIO(data))
        self._images = images

    def find_class(self, module: str, name: str) -> Any:
        if name == _stored_image.__name__:
            return partial(_stored_image, images=self._images)
        found = getattr(sys.modules.get(module), name, None)
        is_plain = name in _PLAIN and module.startswith(("collections", "decimal", "pathlib"))
        if not isinstance(found, type) or not (is_plain or found.__module__.startswith(_FOLDS)):
            raise pickle.UnpicklingError(f"{name} is no part of a fold")
        return found


def _kind(fold: type) -> str:
    return f"{fold.__name__} {_version()}"


@cache
def _version() -> str:
    digest = hashlib.sha256(repr(sys.version_info[:2]).encode())
    for name in _FOLDS:
        package, *parts = name.split(".")
        place = Path(sys.modules[package].__file__ or "").parent.joinpath(*parts)
        for file in sorted(place.glob("*.py")) or place.parent.glob(f"{place.name}.py"):
            digest.update(file.read_bytes())
    return digest.hexdigest()[:16]
