"""The open pages, the forms that wait in them, and the line that lists them."""

from collections import defaultdict
from collections.abc import Callable
from typing import ClassVar

from rich.style import Style
from rich.text import Text
from textual import events
from textual.binding import BindingType
from textual.widget import Widget

from andy_engine.cli.chat import Chat
from andy_engine.cli.full_screen.forms import Form
from andy_engine.cli.full_screen.pages import Page, SessionPage


class Tabs:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self.pages: list[Page] = []
        self.current: Page | None = None
        self.homes: dict[Chat, SessionPage] = {}
        """Also those that are closed, since their sessions go on."""
        self.forms = defaultdict[Chat | None, list[Form]](list)
        self.on_change = on_change

    @property
    def form(self) -> Form | None:
        """The one that is in front."""
        page = self.current
        if page is not None and not page.has_composer:
            return None
        waiting = self.forms[None] + (self.forms[page.chat] if page else [])
        return next((form for form in waiting if not form.answer.done()), None)

    def add(self, page: Page) -> Page:
        """Beside its session's, unless it is there already."""
        is_file = not isinstance(page.subject, str | None)
        for other in self.pages:
            if other.subject == page.subject and (is_file or other.chat is page.chat):
                return other
        beside = [number for number, other in enumerate(self.pages) if other.chat is page.chat]
        self.pages.insert(beside[-1] + 1 if beside else len(self.pages), page)
        return page

    def show(self, page: Page) -> None:
        self.current = self.add(page)
        self.on_change()

    def step(self, by: int) -> None:
        if self.current is not None:
            self.show(self.pages[(self.pages.index(self.current) + by) % len(self.pages)])

    def close(self, page: Page) -> str:
        """Says why not, if it cannot be."""
        is_home = isinstance(page, SessionPage)
        kept = [p for p in self.pages if (p.chat is not page.chat if is_home else p is not page)]
        if not kept:
            return "This is the last session. Ctrl-D leaves."
        if is_home and self.forms[page.chat]:
            return "This session is waiting for your answer."
        number, self.pages = self.pages.index(page), kept
        if self.current not in kept:
            self.current = kept[min(number, len(kept)) - 1] if number else kept[0]
        self.on_change()
        return ""


class TabStrip(Widget, can_focus=True):
    ALLOW_SELECT = FOCUS_ON_CLICK = False
    BINDINGS: ClassVar[list[BindingType]] = [
        ("left", "screen.step(-1)"),
        ("right", "screen.step(1)"),
        ("enter", "screen.back"),
    ]

    def __init__(self, tabs: Tabs) -> None:
        super().__init__(id="tabs")
        self._tabs = tabs

    def render(self) -> Text:
        tabs = self._tabs
        labels = [self._label(number, page) for number, page in enumerate(tabs.pages)]
        first, last = 0, tabs.pages.index(tabs.current) if tabs.current else 0
        while first < last and sum(e.cell_len for e in labels[first : last + 1]) > self.size.width:
            first += 1
        return Text.assemble(*labels[first:], no_wrap=True, overflow="ellipsis")

    async def on_click(self, event: events.Click) -> None:
        if (number := event.style.meta.get("tab")) is not None:
            self._tabs.show(self._tabs.pages[number])
            await self.run_action("screen.back")

    def _label(self, number: int, page: Page) -> Text:
        is_waiting = isinstance(page, SessionPage) and bool(self._tabs.forms[page.chat])
        is_current = page is self._tabs.current
        style = Style(
            color="yellow" if is_waiting else None,
            bold=is_current or is_waiting,
            reverse=is_current,
            underline=is_current and self.has_focus,
            meta={"tab": number},
        )
        return Text(
            f" {'? ' + page.title.removeprefix('● ') if is_waiting else page.title} ", style
        )
