"""The list of commands, arguments or paths above the composer."""

from rich.text import Text
from textual.widgets import Static

from andy_engine.cli.chat import Chat
from andy_engine.cli.completion import Suggestion, suggestions, usage_of

_LINES = 6


class Palette(Static):
    def __init__(self) -> None:
        super().__init__(id="palette")
        self.display = False
        self.found: list[Suggestion] = []
        self._typed, self._usage = "", ""
        self._number, self._was_moved = 0, False

    @property
    def chosen(self) -> Suggestion:
        return self.found[self._number]

    @property
    def takes_enter(self) -> bool:
        """A line that is whole runs, even with longer matches listed."""
        if not self.found or self._was_moved:
            return bool(self.found)
        begun = self._typed[len(self._typed) - self.chosen.replaces :].lower()
        is_whole = any(each.text.strip().lower() == begun for each in self.found)
        return not (is_whole or begun[-1:] in ("", " ") or begun.split()[-1].isdecimal())

    async def suggest(self, chat: Chat, typed: str) -> None:
        if typed == self._typed:
            return
        try:
            found = await suggestions(chat, typed)
        except Exception:  # a command's own completion may fail; running it will say why
            found = []
        self.found, self._typed, self._usage = found, typed, usage_of(chat, typed)
        self._number, self._was_moved = 0, False
        self._draw()

    def close(self, typed: str = "") -> None:
        """Until the text is other than `typed`."""
        self.found, self._typed, self._usage = [], typed, ""
        self._draw()

    def step(self, by: int) -> None:
        self._number, self._was_moved = (self._number + by) % len(self.found), True
        self._draw()

    def _draw(self) -> None:
        first = max(min(self._number - _LINES // 2, len(self.found) - _LINES), 0)
        shown = self.found[first : first + _LINES]
        width = max((len(each.label) for each in shown), default=0)
        lines = [
            Text.assemble(
                (f"{'▸' if each is self.chosen else ' '} {each.label:<{width}}  ", "cyan"),
                (each.about, "dim"),
                style="bold" if each is self.chosen else "",
            )
            for each in shown
        ]
        if len(self.found) > _LINES:
            lines.append(Text(f"  {self._number + 1} of {len(self.found)}", "dim"))
        lines += [Text(self._usage, "dim")] * bool(self._usage)
        self.display = bool(lines)
        self.update(Text("\n").join(lines))
