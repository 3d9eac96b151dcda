"""The box that is typed in: earlier input, folded pastes and new lines."""

import re
from collections.abc import Awaitable, Callable

from prompt_toolkit.history import History
from textual import events
from textual.binding import Binding
from textual.widgets import TextArea

from andy_engine.cli.showing import counted, visible

_MAX_PASTED_LINES, _MAX_PASTED_CHARS = 5, 800
_MAX_PUT_CHARS = 10_000
_FOLDED = re.compile(r"\[Pasted \d+: [\d,]+ \w+\]")
_SCREENS = {"f6", "f7", "pageup", "pagedown", "ctrl+c", "ctrl+z"}
_EDITS = {
    binding.key: binding.action
    for binding in Binding.make_bindings(TextArea.BINDINGS)
    if binding.key not in _SCREENS
}


class Composer(TextArea, inherit_bindings=False):
    """Every key is dealt with here, in order. A binding would act after later letters."""

    def __init__(self, history: History, first: Callable[[events.Key], Awaitable[bool]]) -> None:
        super().__init__(id="composer", compact=True, highlight_cursor_line=False)
        self.cursor_blink = False
        self.is_recalling = False
        self._file, self._first = history, first
        self._earlier = list(history.load_history_strings())[::-1]
        self._recalled, self._unsent = len(self._earlier), ""
        self._pastes: dict[str, str] = {}

    @property
    def before_cursor(self) -> str:
        return self.get_text_range((0, 0), self.cursor_location)

    @property
    def whole_text(self) -> str:
        return _FOLDED.sub(lambda found: self._pastes.get(found[0], found[0]), self.text)

    def put(self, text: str) -> None:
        is_fit = len(text) <= _MAX_PUT_CHARS and visible(text) == text
        self.text = text if is_fit else self._folded(text)
        self.move_cursor(self.document.end)

    def take(self) -> str:
        text = self.whole_text
        self.put("")
        return text

    def remember(self, text: str) -> None:
        if text.strip() and [text] != self._earlier[-1:]:
            self._earlier.append(text)
            self._file.store_string(text)
        self._recalled = len(self._earlier)

    def replace_before_cursor(self, count: int, text: str) -> None:
        row, column = self.cursor_location
        self.move_cursor(self.replace(text, (row, column - count), (row, column)).end_location)

    async def on_key(self, event: events.Key) -> None:
        self.is_recalling &= event.key in ("up", "down")
        if await self._first(event) or self._own(event.key):
            pass
        elif event.key in _EDITS:
            await self.run_action(_EDITS[event.key])
        else:
            return
        event.stop().prevent_default()

    def on_paste(self, event: events.Paste) -> None:
        event.stop().prevent_default()
        text = event.text.replace("\r\n", "\n").replace("\r", "\n")
        is_short = text.count("\n") < _MAX_PASTED_LINES and len(text) <= _MAX_PASTED_CHARS
        shown = text if is_short and visible(text) == text else self._folded(text)
        self.move_cursor(self.replace(shown, *self.selection).end_location)

    def _own(self, key: str) -> bool:
        folded = next((each for each in self._pastes if self.before_cursor.endswith(each)), "")
        if key in ("ctrl+j", "shift+enter", "alt+enter"):
            self.replace_before_cursor(0, "\n")
        elif key == "backspace" and folded:
            self.replace_before_cursor(len(folded), "")
        elif self.is_recalling:
            self._recall(-1 if key == "up" else 1)
        elif key == "up" and self.navigator.is_first_wrapped_line(self.cursor_location):
            self._recall(-1)
        elif key == "down" and self.navigator.is_last_wrapped_line(self.cursor_location):
            self._recall(1)
        else:
            return False
        return True

    def _recall(self, by: int) -> None:
        if self._recalled == len(self._earlier):
            self._unsent = self.text
        if 0 <= self._recalled + by <= len(self._earlier):
            self._recalled, self.is_recalling = self._recalled + by, True
            self.put([*self._earlier, self._unsent][self._recalled])

    def _folded(self, text: str) -> str:
        lines = text.rstrip("\n").count("\n") + 1
        size = counted(lines, "line") if lines > 1 else counted(len(text), "character")
        self._pastes[label := f"[Pasted {len(self._pastes) + 1}: {size}]"] = text
        return label
