"""Reading text files as people save them."""

import codecs
import re
from pathlib import Path

_BOMS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


def detect(sample: bytes) -> tuple[bytes, str] | None:
    """The BOM and encoding of the file that starts with `sample`, or None if it is binary."""
    for bom, encoding in _BOMS.items():
        if sample.startswith(bom):
            return bom, encoding
    if b"\0" in sample:
        even, odd = sample[:4096:2], sample[1:4096:2]
        for text, zeros, encoding in ((even, odd, "utf-16-le"), (odd, even, "utf-16-be")):
            if zeros.count(0) > len(zeros) / 2 and not re.search(rb"[\0-\x08]", text):
                return b"", encoding
        return None
    # A UTF-8 file with a few stray bytes is still UTF-8.
    text_read = sample.decode(errors="replace")
    invalid = text_read[:-1].count("\ufffd") - sample.count("\ufffd".encode())
    invalid += text_read.endswith("\ufffd") and len(sample) < 65_536
    valid = len(text_read) - len(text_read.encode("ascii", "ignore")) - invalid
    return b"", "cp1252" if invalid > valid else "utf-8"


def with_lf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def decode_file(data: bytes) -> str:
    bom, encoding = detect(data) or (b"", "utf-8")
    return data[len(bom) :].decode(encoding, "replace")


def read_text(path: Path, max_bytes: int) -> str:
    """A small file that a person wrote, with LF line ends. ValueError says why there is none."""
    try:
        if path.exists() and not path.is_file():  # opening a pipe would never return
            raise ValueError("it is not a regular file")
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise ValueError(f"it cannot be read ({error.strerror})") from None
    if len(data) > max_bytes:
        raise ValueError(f"it is over {max_bytes:,} bytes")
    return with_lf(decode_file(data))


def file_named(folder: Path, name: str) -> Path | None:
    """The file called `name`, in any letter case."""
    try:
        if (folder / name).is_file():
            return folder / name
        found = (p for p in folder.iterdir() if p.name.lower() == name.lower() and p.is_file())
        return min(found, default=None)
    except OSError:
        return None
