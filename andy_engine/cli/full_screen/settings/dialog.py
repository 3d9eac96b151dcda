"""The frame around the three pages."""

from typing import ClassVar, Literal

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import ModalScreen
from textual.widgets import TabbedContent, TabPane

from andy_engine.cli.full_screen.settings.agents import AgentsPage
from andy_engine.cli.full_screen.settings.page import Page
from andy_engine.cli.full_screen.settings.prompts import Question
from andy_engine.cli.full_screen.settings.providers import ProvidersPage
from andy_engine.cli.full_screen.settings.servers import ServersPage
from andy_engine.cli.workspace import Workspace

PageName = Literal["providers", "servers", "agents"]


class SettingsDialog(ModalScreen[None]):
    DEFAULT_CSS = """
    SettingsDialog { align: center middle; }
    SettingsDialog > TabbedContent {
        width: 100%; max-width: 112; height: 100%; max-height: 32; padding: 0 1;
        background: $surface; border: round $primary;
        border-title-style: bold; border-subtitle-color: $text-muted;
    }
    SettingsDialog ContentSwitcher, SettingsDialog TabPane { height: 1fr; }
    """
    AUTO_FOCUS = ""
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "close", "Close"),
        Binding("ctrl+s", "save", "Save"),
        Binding("ctrl+pagedown", "turn(1)", "Next page", priority=True),
        Binding("ctrl+pageup", "turn(-1)", "Previous page", priority=True),
    ]

    def __init__(self, workspace: Workspace, page: PageName = "providers") -> None:
        super().__init__()
        self._pages: dict[str, Page] = {
            "providers": ProvidersPage(workspace),
            "servers": ServersPage(workspace),
            "agents": AgentsPage(workspace),
        }
        self._tabs = TabbedContent(initial=page)

    @property
    def page(self) -> Page:
        return self._pages[self._tabs.active]

    def compose(self) -> ComposeResult:
        with self._tabs:
            for name, page in self._pages.items():
                yield TabPane(page.TITLE, page, id=name)

    def on_mount(self) -> None:
        self._tabs.border_title = "Settings"
        self._tabs.border_subtitle = "↑↓ Tab move · ←→ page · Ctrl+S save · Esc close"
        self._tabs.query_one("Tabs").can_focus = False

    def on_tabbed_content_tab_activated(self) -> None:
        self.page.act(self.page.enter)

    def action_turn(self, step: int) -> None:
        names = [*self._pages]
        self.set_focus(None)  # or the page that has the focus would come back
        self._tabs.active = names[(names.index(self._tabs.active) + step) % len(names)]

    def action_save(self) -> None:
        self.page.act(self.page.save)

    def action_close(self) -> None:
        def close_if(answer: str | None) -> None:
            if answer == "Discard":
                self.dismiss()

        if edited := [page.TITLE for page in self._pages.values() if page.is_edited]:
            text = f"The edits under {' and '.join(edited)} are not saved."
            self.app.push_screen(Question(text, "Keep editing", "Discard"), close_if)
        else:
            self.dismiss()
