"""Images in messages and tool results."""

from dataclasses import field
from os import PathLike
from pathlib import Path
from typing import Self

from andy_tools.support.frozen import frozen

MAX_IMAGE_BYTES = 5_000_000
_SIGNATURES = {
    b"\x89PNG\r\n\x1a\n": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF87a": "image/gif",
    b"GIF89a": "image/gif",
}


@frozen
class Image:
    """A PNG, JPEG, GIF or WebP image. The bytes decide the type, whatever the label says."""

    data: bytes = field(repr=False)
    media_type: str = ""

    @classmethod
    def from_path(cls, path: str | PathLike[str]) -> Self:
        with Path(path).open("rb") as file:
            return cls(file.read(MAX_IMAGE_BYTES + 1))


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
