"""The dialog that writes a conversation to a file or the clipboard."""

from dataclasses import dataclass
from typing import Any

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Horizontal
from textual.widgets import Button, Input, RadioButton, RadioSet, Static

from andy_engine.cli.chat import Chat
from andy_engine.cli.full_screen.dialogs import Confirm, Dialog
from andy_engine.cli.own_commands import export_name, path_in
from andy_engine.cli.showing import visible
from andy_engine.sessions import Session

_FORMATS: list[Any] = ["markdown", "full-markdown", "json"]
_CHOICES = {
    "scope": ("Whole session", "Last turns:"),
    "detail": ("Readable", "Full, for an agent", "JSON"),
    "to": ("File", "Clipboard"),
}
_LARGE_BYTES = 1_000_000


@dataclass
class ExportChoices:
    """Kept from one export to the next."""

    scope: int = 0
    detail: int = 0
    to: int = 0
    turns: str = "1"


class ExportDialog(Dialog[str]):
    """Gives a line that says what was done."""

    AUTO_FOCUS = "#file"

    def __init__(self, chat: Chat, session: Session, child: str | None, last: ExportChoices):
        super().__init__()
        self._chat, self._session, self._child, self._chosen = chat, session, child, last
        self._turns = Input(last.turns, id="turns", restrict=r"[0-9]{0,6}", compact=True)
        self._file = Input(export_name(last.detail == 2), id="file", compact=True)
        self._status = Static()

    def compose(self) -> ComposeResult:
        title = visible(f"Export {self._child or f'session {self._session.id[:8]}'}")
        with self.frame(title, "Tab moves · Enter chooses · Esc"):
            for name, labels in _CHOICES.items():
                with Horizontal():
                    yield Static(name.title(), classes="label")
                    with RadioSet(id=name, compact=True):
                        for number, label in enumerate(labels):
                            yield RadioButton(label, number == getattr(self._chosen, name))
                    yield from [self._turns] * (name == "scope")
            yield Horizontal(Static("File", classes="label"), self._file)
            yield self._status
            yield Button("Export", "primary", compact=True)

    def on_radio_set_changed(self, event: RadioSet.Changed) -> None:
        setattr(self._chosen, event.radio_set.id or "", event.index)
        stem, _, suffix = self._file.value.rpartition(".")
        if suffix in ("md", "json"):
            self._file.value = f"{stem}.{'json' if self._chosen.detail == 2 else 'md'}"
        self.call_later(self._measure)

    def on_mount(self) -> None:
        self.call_later(self._measure)

    def on_input_changed(self, event: Input.Changed) -> None:
        if event.input is self._turns and event.value != self._chosen.turns:
            self._chosen.turns = event.value
            self.call_later(self._measure)

    def on_input_submitted(self) -> None:
        self.run_worker(self._export())

    def on_button_pressed(self) -> None:
        self.run_worker(self._export())

    async def _text(self) -> str | None:
        chosen = self._chosen
        turns = int(chosen.turns or 1) if chosen.scope else None
        try:
            return await self._session.export(
                _FORMATS[chosen.detail], turns=turns, child=self._child
            )
        except (ValueError, LookupError) as error:
            self._status.update(Text(visible(str(error)), "yellow"))
            return None

    async def _measure(self) -> None:
        if (text := await self._text()) is None:
            return
        # In words, since the buttons differ only by colour.
        picked = (labels[getattr(self._chosen, name)] for name, labels in _CHOICES.items())
        summary = " · ".join(label.rstrip(":") for label in picked)
        notes = [f"{summary}. About {max((size := len(text.encode())) // 1000, 1):,} kB."]
        notes += ["That is a lot for a clipboard."] * (size > _LARGE_BYTES and self._chosen.to == 1)
        notes += ["It holds what the tools read."] * bool(self._chosen.detail)
        self._status.update(Text(" ".join(notes), "dim"))

    async def _export(self) -> None:
        if (text := await self._text()) is None:
            return
        if self._chosen.to:
            self.app.copy_to_clipboard(text)
            self.dismiss("Sent to the clipboard, if this terminal allows that.")
            return
        try:
            file = path_in(self._chat, self._file.value)
            if file.is_file() and not await self.app.push_screen_wait(Confirm(f"Replace {file}?")):
                return
            file.write_text(text, "utf-8")
        except (OSError, ValueError, RuntimeError) as error:
            self._status.update(Text(visible(str(error)), "yellow"))
        else:
            self.dismiss(f"Saved {file}")
