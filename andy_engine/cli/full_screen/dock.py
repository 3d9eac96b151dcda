"""The foot of the screen: the composer, what stands above it, and where its keys go."""

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.content import Content
from textual.widgets import Static

from andy_engine.cli import showing
from andy_engine.cli.desk import Desk
from andy_engine.cli.full_screen.composer import Composer
from andy_engine.cli.full_screen.forms import Form
from andy_engine.cli.full_screen.mode_line import keys_line, mode_line
from andy_engine.cli.full_screen.pages import Page, SessionPage
from andy_engine.cli.full_screen.palette import Palette
from andy_engine.cli.full_screen.tabs import Tabs
from andy_engine.cli.status import waiting_lines
from andy_engine.cli.typed_history import history_in

_PLAN_LINES = 4
_LINES_AROUND_FORM = 8


class Caption(Static):
    """Lays the screen out again only when its text has changed.

    Styles go by class name, so a name that a Textual widget has would bring that widget's.
    """

    _shown: Text | None = None

    def show(self, text: Text) -> bool:
        if is_new := text != self._shown:
            self._shown, self.display = text, bool(text)
            self.update(text)
        return is_new


class Dock(Vertical):
    def __init__(self, tabs: Tabs, desk: Desk) -> None:
        super().__init__(id="dock")
        self._tabs, self._desk = tabs, desk
        self._page: Page | None = None
        self._form: Form | None = None
        """The one that has the keys. The draft is put away meanwhile."""
        self.composer, self.palette = (
            Composer(history_in(desk.data_directory), self._press),
            Palette(),
        )
        self.body = VerticalScroll(subject := Caption(id="subject"), id="body", can_focus=False)
        self._subject, self._choices = subject, Caption(id="choices")
        self._frame = Vertical(self.body, self._choices, id="form")
        self._above, self._mode, self._keys = (Caption(id=id) for id in ("above", "mode", "keys"))
        self._entry = Horizontal(Static("›", id="grip"), self.composer, id="entry")  # noqa: RUF001

    def compose(self) -> ComposeResult:
        yield from (self._above, self._frame, self.palette, self._entry, self._mode, self._keys)

    def on_mount(self) -> None:
        self.watch(self.body, "scroll_y", self._note_cut)
        self.screen.screen_layout_refresh_signal.subscribe(self, lambda _: self._note_cut())

    def draw(self) -> None:
        page, form, width = self._tabs.current, self._tabs.form, self.app.size.width - 2
        self._hand_composer(page, form)
        self._frame.display, self._entry.display = form is not None, not page or page.has_composer
        if form is not None:
            self._draw_form(form)
        self.set_class(isinstance(page, SessionPage) and page.aside is not None, "aside")
        self.set_class(self._form is not None, "asking")
        hint = self._form.keys() if self._form else page.hint if page else "Starting…"
        self.composer.placeholder = Content(f" {hint}")  # the cursor has the first cell
        self._above.show(Text("\n".join(_above(page) if page and not form else ()), "dim"))
        self._mode.show(mode_line(page, width) if page else Text())
        self._keys.show(keys_line(self._tabs, self.screen.focused, width))

    def put_back(self, home: SessionPage, text: str) -> None:
        if home is self._page and self._form is None:
            self.composer.put("\n".join(filter(None, [text, self.composer.text])))
        else:
            home.draft = "\n".join(filter(None, [text, home.draft]))

    async def on_text_area_changed(self) -> None:
        if self._form is not None:
            self._tabs.on_change()
        await self._suggest()

    def _hand_composer(self, page: Page | None, form: Form | None) -> None:
        """To the page, or to its form. Each keeps its own draft."""
        holder, typed = self._form or self._page or page, self.composer.text
        if self._form is not None and self._page is not None and not self._form.owns(typed):
            self._form.has_keys, self._form.draft = False, ""
            self._page.draft += typed
        elif holder is not None:
            holder.draft = typed
        if form is not None and form.has_keys is None:
            form.has_keys = not (page and page.draft)
        form = form if form is not None and form.has_keys else None
        if page is not self._page or form is not self._form:
            self._page, self._form = page, form
            self.composer.put(holder.draft if (holder := form or page) else "")

    def _draw_form(self, form: Form) -> None:
        choices = form.choices() if form.has_keys else Text("Tab answers this.", "bold yellow")
        room = self.app.size.height - _LINES_AROUND_FORM - choices.plain.count("\n")
        self.body.styles.max_height = max(room - 2, 2)
        self._frame.border_title = Text(form.title())
        if self._subject.show(form.body()):
            self.body.scroll_home(animate=False)
        self._choices.show(choices)

    def _note_cut(self) -> None:
        rest = round(self.body.max_scroll_y - self.body.scroll_y)
        self._frame.border_subtitle = f"{showing.counted(rest, 'more line')}: PgDn" * (rest > 0)

    async def _suggest(self) -> None:
        page, typed = self._page, self.composer.before_cursor
        is_open = isinstance(page, SessionPage) and not (page.aside or self._form)
        if page is not None and is_open and not self.composer.is_recalling:
            await self.palette.suggest(page.chat, typed)
        else:
            self.palette.close()

    async def _press(self, event: events.Key) -> bool:
        self._hand_composer(self._tabs.current, self._tabs.form)
        is_taken = self._answer(event) or await self._complete(event.key) or self._send(event.key)
        if is_taken or self._tabs.form is not None:
            self._hand_composer(self._tabs.current, self._tabs.form)
            self._tabs.on_change()
        return is_taken

    def _answer(self, event: events.Key) -> bool:
        if (form := self._form) is None:
            return False
        if form.press(event.key, self.composer.whole_text):
            self.composer.put("")
            return True
        return event.key in ("up", "down", "enter")

    async def _complete(self, key: str) -> bool:
        if key not in ("tab", "enter", "up", "down", "escape"):
            return False
        await self._suggest()
        palette = self.palette
        if not palette.found or (key == "enter" and not palette.takes_enter):
            return False
        if key == "escape":
            palette.close(self.composer.before_cursor)
        elif key in ("up", "down"):
            palette.step(1 if key == "down" else -1)
        else:
            is_name = palette.chosen.text.startswith("/")
            self.composer.replace_before_cursor(
                palette.chosen.replaces, palette.chosen.text + " " * is_name
            )
        return True

    def _send(self, key: str) -> bool:
        page, form, composer = self._page, self._tabs.form, self.composer
        if key == "tab" and form is not None:
            form.has_keys = True
        elif key == "enter" and composer.before_cursor.endswith("\\"):
            composer.replace_before_cursor(1, "\n")
        elif key == "enter" and page is None:
            self._desk.early_lines.append(composer.take())
        elif key == "enter" and page is not None:
            if (text := composer.whole_text).strip() and page.send(text):
                composer.remember(composer.take())
                page.place.top = None
            if form is not None:
                form.has_keys = not composer.text
        elif key == "ctrl+d" and not composer.text:
            self.screen.run_worker(self.screen.run_action("leave"))
        else:
            return False
        return True


def _above(page: Page) -> list[str]:
    if not isinstance(page, SessionPage):
        return [f"Queued: {showing.brief(text, 200)}" for text in page.queued]
    chat = page.chat
    plan = showing.plan_lines(chat.record.plan, _PLAN_LINES) if chat.record.plan else []
    attached = f"With your next message: {showing.counted(len(chat.attached), 'output')}"
    return [*plan, *waiting_lines(chat), *[attached] * bool(chat.attached)]
