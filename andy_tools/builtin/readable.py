"""The readable text of a web page, with its headings and links."""

import re
from collections.abc import Mapping
from contextlib import suppress

from lxml import etree
from yarl import URL

_HIDDEN = {"script", "style", "noscript", "template", "svg", "iframe", "nav", "select"}
_BLOCKS = {
    "p",
    "div",
    "section",
    "article",
    "pre",
    "table",
    "tr",
    "ul",
    "ol",
    "br",
    "title",
    "blockquote",
    "dd",
    "dt",
}
_PREFIXES = {
    "li": "\n- ",
    "td": " | ",
    "th": " | ",
    **{f"h{n}": f"\n\n{'#' * n} " for n in range(1, 7)},
}


def readable_text(html: bytes, charset: str | None, base: URL) -> str:
    if charset is None and not re.search(rb"<meta[^>]{0,200}charset|^\xff\xfe", html[:4096], re.I):
        charset = "utf-8"  # the parser's own guess is Latin-1
    reader = _Reader(base)
    try:
        parser = etree.HTMLParser(target=reader, encoding=charset)
    except LookupError:
        parser = etree.HTMLParser(target=reader)
    with suppress(etree.LxmlError):
        parser.feed(html)
        parser.close()
    lines = (line.rstrip() for line in "".join(reader.pieces).split("\n"))
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip()


class _Reader:
    """Takes the parser's events, so no tree is built however deep the page is."""

    def __init__(self, base: URL) -> None:
        self._base = base
        self._hidden = 0
        self._preformatted = 0
        self._link: str | None = None
        self.pieces = ["\n"]

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        self._hidden += tag in _HIDDEN
        self._preformatted += tag == "pre"
        if tag == "a":
            self._link = attributes.get("href")
        self._add(_PREFIXES.get(tag, "\n" if tag in _BLOCKS else ""))

    def end(self, tag: str) -> None:
        if tag == "a" and self._link and not self._link.startswith("#"):
            with suppress(ValueError):
                if (url := self._base.join(URL(self._link))).scheme in ("http", "https"):
                    self._add(f" ({url})")
        self._add("\n" if tag != "br" and (tag in _BLOCKS or re.fullmatch(r"h\d", tag)) else "")
        self._hidden -= tag in _HIDDEN
        self._preformatted -= tag == "pre"

    def data(self, text: str) -> None:
        if not self._preformatted:
            text = re.sub(r"\s+", " ", text)
            text = text.lstrip() if self.pieces[-1][-1].isspace() else text
        self._add(text)

    def close(self) -> None:
        pass

    def _add(self, text: str) -> None:
        if text and not self._hidden:
            self.pieces.append(text)
