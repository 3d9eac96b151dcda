"""Server-sent events, decoded by the block."""


class SseDecoder:
    def __init__(self) -> None:
        self._partial: list[bytes] = []
        self._data: bytes | None = None
        self._after_cr = False

    def feed(self, block: bytes) -> list[bytes]:
        """Return the data of each event that `block` completes."""
        if self._after_cr and block:
            block, self._after_cr = block.removeprefix(b"\n"), False
        if b"\r" in block:
            self._after_cr = block.endswith(b"\r")
            block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        *lines, rest = block.split(b"\n")
        if lines and self._partial:
            lines[0] = b"".join([*self._partial, lines[0]])
            self._partial = []
        if rest:
            self._partial.append(rest)
        events, data = [], self._data
        for line in lines:
            if not line:
                if data:
                    events.append(data)
                data = None
            elif line.startswith((b"data:", b"\xef\xbb\xbfdata:")):
                value = line.partition(b":")[2].strip()
                data = value if data is None else data + b"\n" + value
        self._data = data
        return events

    def close(self) -> list[bytes]:
        """Return a last event that the server did not end with a blank line."""
        return self.feed(b"\n\n\n")
