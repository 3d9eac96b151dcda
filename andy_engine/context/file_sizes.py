"""What a model is charged for a file that is not text, as far as its bytes can tell."""

import re
import zlib
from contextlib import suppress

from andy_tools.attachments import PDF, File

PAGE_WEIGHT = 2000  # vendors send a page's text and a picture of it
_AUDIO_WEIGHT_A_SECOND = 32
_PACKED_AUDIO_BYTES_A_SECOND = 8000
_BYTES_A_PAGE = 50_000
_PAGE = re.compile(rb"/Type\s{0,4}/Page\b")
_PACKED_OBJECTS = re.compile(rb"/ObjStm.{0,300}?stream\r?\n", re.DOTALL)
_MAX_UNPACKED_BYTES = 8_000_000


def binary_weight(file: File) -> int:
    data, family = file.data, file.media_type.partition("/")[0]
    if file.media_type == PDF:
        return PAGE_WEIGHT * (_pages(data) or len(data) // _BYTES_A_PAGE + 1)
    if family == "audio":
        rate = int.from_bytes(data[28:32], "little") if data[8:16] == b"WAVEfmt " else 0
        return _AUDIO_WEIGHT_A_SECOND * (len(data) // (rate or _PACKED_AUDIO_BYTES_A_SECOND) + 1)
    return len(data) // (400 if family == "video" else 20) + 1


def _pages(data: bytes) -> int:
    count, room = len(_PAGE.findall(data)), _MAX_UNPACKED_BYTES
    for packed in _PACKED_OBJECTS.finditer(data):
        with suppress(zlib.error):
            objects = zlib.decompressobj().decompress(
                data[packed.end() : packed.end() + 100_000], room
            )
            count, room = count + len(_PAGE.findall(objects)), room - len(objects)
        if (room := room - 1000) <= 0:
            break
    return count
