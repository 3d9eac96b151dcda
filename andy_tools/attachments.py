"""Images and files in messages and tool results."""

import re
from collections.abc import Iterable
from dataclasses import field
from os import PathLike
from pathlib import Path
from typing import Self

from andy_tools.support.frozen import frozen
from andy_tools.support.text import clean, one_line

MAX_IMAGE_BYTES = 5_000_000
MAX_FILE_BYTES = 20_000_000
PDF = "application/pdf"
_MEDIA_TYPE = re.compile(r"[\w.+-]{1,60}/[\w.+-]{1,120}", re.ASCII)
_TEXT = re.compile(r"^text/|[/+-](json|jsonl|ndjson|xml|yaml|toml|sql|sh|javascript|rfc822)$")
_SYNONYMS = {"audio/x-wav": "audio/wav", "audio/wave": "audio/wav", "audio/mp3": "audio/mpeg"}
_SIGNATURES = {
    b"\x89PNG\r\n\x1a\n": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF87a": "image/gif",
    b"GIF89a": "image/gif",
}


@frozen
class Image:
    """An image for a message or a tool's result: PNG, JPEG, GIF or WebP, of up to 5 MB.

    The bytes decide the type, whatever `media_type` says.
    """

    data: bytes = field(repr=False)
    media_type: str = ""

    @classmethod
    def from_path(cls, path: str | PathLike[str]) -> Self:
        """Read an image from a file. Its type and size are checked when it is used."""
        with Path(path).open("rb") as file:
            return cls(file.read(MAX_IMAGE_BYTES + 1))


@frozen
class File:
    """A document or a recording of up to 20 MB. It goes wherever an `Image` does."""

    data: bytes = field(repr=False)
    media_type: str
    """Its type, such as `application/pdf` or `audio/wav`."""
    name: str = ""
    """The name that the model is shown."""

    @classmethod
    def from_path(cls, path: str | PathLike[str], media_type: str = "") -> Self:
        """Read a file from disk. The ending of its name gives the type, unless `media_type` does.

        Raises ValueError if the type is not given and cannot be told from the name.
        """
        name = Path(path).name
        if not (media_type := media_type or type_by_name(name)):
            raise ValueError(f"The type of {name!r} is not known. Pass media_type.")
        with Path(path).open("rb") as file:
            return cls(file.read(MAX_FILE_BYTES + 1), media_type, name)


Attachment = Image | File


def type_by_name(name: str) -> str:
    import mimetypes

    # These are missing from some systems' tables.
    for ending, known in ("md", "text/markdown"), ("yaml", "text/yaml"), ("log", "text/plain"):
        if name.lower().endswith(f".{ending}"):
            return known
    media_type, packing = mimetypes.guess_type(name)
    return "" if packing else media_type or ""


def is_text(file: File) -> bool:
    return bool(_TEXT.search(file.media_type))


def label_of(file: File) -> str:
    return f"{file.name!r} ({file.media_type})" if file.name else f"of type {file.media_type}"


def checked_attachment(given: Attachment) -> Attachment:
    """A file that is an image becomes one. Raises ValueError as `checked` does."""
    if isinstance(given, Image):
        return checked(given)
    if not isinstance(given.data, bytes | bytearray):
        raise ValueError("a file's data must be bytes; use File.from_path() for one on disk")
    media_type = str(given.media_type).partition(";")[0].strip().lower()
    if not _MEDIA_TYPE.fullmatch(media_type):
        raise ValueError(f"a file needs a media type such as {PDF!r}")
    if not 0 < len(given.data) <= MAX_FILE_BYTES:
        raise ValueError(f"a file must hold from 1 to {MAX_FILE_BYTES:,} bytes")
    if media_type.startswith("image/") and not media_type.endswith("xml"):
        return checked(Image(given.data))
    name = one_line(clean(str(given.name)), 200)
    return File(bytes(given.data), _SYNONYMS.get(media_type, media_type), name)


def apart(parts: Iterable[object]) -> tuple[tuple[Image, ...], tuple[File, ...]]:
    parts = tuple(parts)
    images = tuple(part for part in parts if isinstance(part, Image))
    return images, tuple(part for part in parts if isinstance(part, File))


def checked(image: Image) -> Image:
    """Return the image with its true type; raise ValueError if providers would refuse it."""
    if not isinstance(image.data, bytes | bytearray):
        raise ValueError("image data must be bytes; use Image.from_path() for a file")
    data = bytes(image.data)
    if len(data) > MAX_IMAGE_BYTES:
        raise ValueError(f"the image is over {MAX_IMAGE_BYTES:,} bytes; scale it down")
    if data[:4] == b"RIFF" and data[8:12] == b"WEBP":
        return Image(data, "image/webp")
    for signature, media_type in _SIGNATURES.items():
        if data.startswith(signature):
            return Image(data, media_type)
    raise ValueError("the data is not a PNG, JPEG, GIF or WebP image; convert it to one")
