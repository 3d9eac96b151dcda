"""The main screen: where its parts stand, and what its keys do."""

import asyncio
from itertools import dropwhile
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from textual import events
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Horizontal
from textual.screen import Screen

from andy_engine.cli import programs
from andy_engine.cli.chat import Chat
from andy_engine.cli.completion import arguments_of
from andy_engine.cli.desk import Desk
from andy_engine.cli.full_screen import pages
from andy_engine.cli.full_screen.dialogs import Confirm
from andy_engine.cli.full_screen.dock import Dock
from andy_engine.cli.full_screen.export import ExportChoices, ExportDialog
from andy_engine.cli.full_screen.panels import SessionPanel, TasksPanel, is_going
from andy_engine.cli.full_screen.tabs import Tabs, TabStrip
from andy_engine.cli.full_screen.view import RowsView
from andy_engine.cli.own_commands import save
from andy_engine.cli.rows import Call, Printed, Thought, Worker
from andy_engine.cli.showing import call_line, counted, visible
from andy_engine.sessions import Session
from andy_tools import Refuse

T = TypeVar("T")
_FRAME_SECONDS = 1 / 30
_COLUMNS_FOR_A_PANEL = 130


class MainScreen(Screen[None]):
    AUTO_FOCUS = "#composer"
    BINDINGS: ClassVar[list[BindingType]] = [
        ("escape", "escape"),
        ("ctrl+c", "interrupt"),
        ("ctrl+d,ctrl+q", "leave"),
        ("tab", "choose_row"),
        ("shift+tab", "cycle('mode', 'edits ')"),
        ("f10", "cycle('think', '')"),
        ("pageup", "page(-1)"),
        ("pagedown", "page(1)"),
        ("ctrl+home", "rows('start')"),
        ("ctrl+end", "rows('follow')"),
        ("ctrl+pageup", "step(-1)"),
        ("ctrl+pagedown", "step(1)"),
        ("ctrl+o", "unfold_thought"),
        ("ctrl+b", "background"),
        ("f1", "send('/keys')"),
        ("f3", "panel('session')"),
        ("f4", "close"),
        ("f6", "tabs"),
        ("f7", "panel('tasks')"),
        ("f8", "settings"),
        ("f12", "export"),
    ]

    def __init__(self, desk: Desk) -> None:
        super().__init__()
        self._desk, self.tabs = desk, Tabs(self.redraw)
        self._strip, self.view = TabStrip(self.tabs), RowsView(lambda: desk.log_level, "rows")
        self.dock = Dock(self.tabs, desk)
        self._session, self._tasks = (
            SessionPanel(self.tabs, "session"),
            TasksPanel(self.tabs, "tasks"),
        )
        self._panel: str | None = None
        """Until one is chosen, the session's is there if there is room."""
        self._drawn_page: pages.Page | None = None
        self._exported = ExportChoices()
        self._is_due = False

    def compose(self) -> ComposeResult:
        yield self._strip
        yield Horizontal(self.view, self._session, self._tasks, id="middle")
        yield self.dock

    def on_mount(self) -> None:
        self._draw()

    def redraw(self) -> None:
        """However many events come, there is one drawing a frame."""
        if self.is_running and not self._is_due:
            self._is_due = True
            # Not `set_timer`, which skips a tick that comes late.
            asyncio.get_running_loop().call_later(_FRAME_SECONDS, self.call_later, self._draw)

    on_resize = on_descendant_focus = on_rows_view_moved = on_screen_resume = redraw

    def say(self, text: str) -> None:
        if text:
            self.notify(visible(text), markup=False, timeout=3)

    async def pick(self, dialog: Screen[T | None]) -> T | None:
        picked: asyncio.Future[T | None] = asyncio.get_running_loop().create_future()
        self.app.call_later(self.app.push_screen, dialog, picked.set_result)
        return await asyncio.shield(picked)

    async def export(self, chat: Chat, session: Session, argument: str) -> str:
        if argument:
            return await save(chat, session, argument)
        return await self.pick(ExportDialog(chat, session, None, self._exported)) or ""

    async def open_file(self, chat: Chat, path: Path) -> None:
        page = self.tabs.add(pages.FilePage(chat, path.resolve()))
        assert isinstance(page, pages.FilePage)
        await page.load()
        self.tabs.show(page)

    def open_settings(self, chat: Chat, page: Any) -> None:
        from andy_engine.cli.full_screen.settings import SettingsDialog

        self.app.push_screen(
            SettingsDialog(chat.workspace, page), lambda _: self._after_settings(chat)
        )

    def on_key(self, event: events.Key) -> None:
        page = self.tabs.current
        if page is None or page.has_composer or not self.view.has_focus:
            return
        if event.key == "x":
            page.stop()
        elif event.key == "c" and isinstance(page, pages.OutputPage):
            page.attach()
            self.say("It goes with your next message.")
        elif event.key == "e" and isinstance(page, pages.FilePage):
            page.chat.spawn(self._edit(page))

    def on_rows_view_opened(self, event: RowsView.Opened) -> None:
        chat, row = self._chat, event.row
        if isinstance(row, Worker):
            self.tabs.show(pages.ChildPage(chat, row.origin))
        elif isinstance(row, Call):
            key, outputs = row.call.key, chat.record.outputs
            ended = row.result is not None and key not in outputs
            rows = (
                [Printed(row.result.text)] if ended and row.result else outputs.setdefault(key, [])
            )
            self.tabs.show(pages.OutputPage(chat, key, call_line(row.call), rows))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return self.tabs.current is not None or action in ("leave", "interrupt", "page")

    def action_back(self) -> None:
        self.dock.draw()
        page = self.tabs.current
        self.set_focus(self.dock.composer if page is None or page.has_composer else self.view)

    def action_escape(self) -> None:
        if self.focused is self.dock.composer and self.tabs.current is not None:
            self.tabs.current.stop()
            self.redraw()
        else:
            self.action_back()

    def action_interrupt(self) -> None:
        page, composer = self.tabs.current, self.dock.composer
        if selected := self.get_selected_text() or composer.selected_text:
            self.app.copy_to_clipboard(selected)
            self.clear_selection()
        elif page is None:
            self.app.exit()
        elif page.has_composer and page.chat.is_busy:
            page.stop()
        elif not composer.take():
            self.say("Ctrl-D or /exit leaves.")

    def action_leave(self) -> None:
        going = sum(c.record.is_running or any(map(is_going, c.tasks)) for c in self._desk.chats)
        if going:
            question = f"Leaving stops the work in {counted(going, 'session')}. Leave?"
            self.app.push_screen(Confirm(question), lambda yes: self.app.exit() if yes else None)
        else:
            self.app.exit()

    def action_choose_row(self) -> None:
        if self.focused is self.dock.composer:
            self.set_focus(self.view)
            self.view.choose_last()
        else:
            self.action_back()

    async def action_cycle(self, name: str, prefix: str) -> None:
        """To the next of the values that the command offers."""
        chat = self._chat
        await chat.refresh()
        command = chat.workspace.container.sessions().commands.all()[name]
        values = await arguments_of(command, chat.session)
        values = [each for each in values if each.startswith(prefix) and each[0] != "-"]
        present = prefix + (chat.edit_mode if prefix else chat.thinking or "default")
        following = [*list(dropwhile(present.__ne__, values))[1:], *values]
        if isinstance(answer := await chat.answer(command, following[0]), Refuse):
            self.say(answer.reason)
        elif not self._page.has_composer:  # so no mode line shows it
            self.say(str(answer))
        await chat.refresh()

    def action_page(self, by: int) -> None:
        if self.tabs.form is not None and (body := self.dock.body).max_scroll_y:
            body.scroll_relative(y=by * max(body.size.height - 1, 1), animate=False, immediate=True)
        else:
            self.view.page(by)

    async def action_rows(self, action: str) -> None:
        await self.view.run_action(action)

    def action_step(self, by: int) -> None:
        self.tabs.step(by)

    def action_send(self, line: str) -> None:
        self.tabs.show(self.tabs.homes[self._chat])
        self._chat.send(line)

    def action_unfold_thought(self) -> None:
        rows = self.view.place.rows
        found = (n for n in reversed(range(len(rows))) if isinstance(rows[n], Thought))
        if (number := next(found, None)) is not None:
            self.view.toggle(number)

    def action_background(self) -> None:
        page = self._page
        for task in [page.task] if page.task else page.chat.tasks:
            if task.status == "running" and not task.is_background:
                page.chat.spawn(page.chat.session.tasks.move_to_background(task.id))

    def action_panel(self, name: str) -> None:
        panel = self._session if name == "session" else self._tasks
        self._panel = "" if panel.display and (panel.has_focus or self._panel is None) else name
        self._draw()
        self.set_focus(panel) if panel.display else self.action_back()

    def action_close(self) -> None:
        self.say(self.tabs.close(self._page))
        self.action_back()

    def action_tabs(self) -> None:
        self.action_back() if self._strip.has_focus else self.set_focus(self._strip)

    def action_settings(self) -> None:
        self.open_settings(self._chat, "providers")

    def action_export(self) -> None:
        child = str(self._page.subject) if isinstance(self._page, pages.ChildPage) else None
        dialog = ExportDialog(self._chat, self._chat.session, child, self._exported)
        self.app.push_screen(dialog, lambda done: self.say(done or ""))

    @property
    def _page(self) -> pages.Page:
        assert self.tabs.current is not None  # see check_action
        return self.tabs.current

    @property
    def _chat(self) -> Chat:
        return self._page.chat

    def _after_settings(self, chat: Chat) -> None:
        chat.spawn(self._desk.reload_others(chat.workspace))
        for home in self.tabs.homes.values():
            home.draw_banner()

    async def _edit(self, page: pages.FilePage) -> None:
        async with self._desk.front.handed_over():
            await programs.edit(page.path)
        await page.load()

    def _draw(self) -> None:
        self._is_due, page = False, self.tabs.current
        is_wide = self.app.size.width >= _COLUMNS_FOR_A_PANEL
        shown = "session" * is_wide if self._panel is None else self._panel
        for panel in (self._session, self._tasks):
            panel.display = page is not None and panel.id == shown
            if page is not None and panel.display:
                panel.draw(page.chat)
        self.dock.draw()
        self._strip.refresh()
        if page is not None:
            self.view.show(page.place)
        if page is not self._drawn_page and not self._strip.has_focus:
            self.action_back()
        self._drawn_page = page
