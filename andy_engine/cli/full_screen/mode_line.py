"""The two lines under the composer: how the session is set, and which keys do something."""

from rich.text import Text
from textual.widget import Widget

from andy_engine.cli.chat import Chat
from andy_engine.cli.full_screen.forms import Questions
from andy_engine.cli.full_screen.pages import Page, SessionPage
from andy_engine.cli.full_screen.tabs import Tabs
from andy_engine.cli.showing import brief, spending

_KEYS_OF = {
    "tabs": "← → change tabs · F4 closes one · Enter or F6 goes back",
    "tasks": "↑ ↓ choose · Enter opens · x stops or deletes · b background · Esc",
    "session": "↑ ↓ choose a grant · x revokes it · Esc goes back · F3 hides",
    "rows": "↑ ↓ choose · Enter unfolds · o opens in a tab · Esc goes back",
}
_EDIT_STYLES = {"always-ask": "yellow", "accept-edits": "green", "auto": "magenta"}


def mode_line(page: Page, width: int) -> Text:
    chat = page.chat
    if not page.has_composer:
        return Text(page.hint, "cyan")
    if isinstance(page, SessionPage) and page.aside is not None:
        return Text("btw · the agent will not remember this", "magenta")
    mode = chat.edit_mode + " (not trusted)" * (not chat.is_trusted)
    later = " (next message)" * chat.has_unused_options
    parts = [
        Text(mode, _EDIT_STYLES.get(chat.edit_mode, "") if chat.is_trusted else "yellow"),
        Text(brief(chat.model, 28)),
        Text(f"◆ {chat.thinking or 'default'}{later}"),
        Text(f"context {context_share(chat):.0%}", "dim"),
        Text(spending(chat.record.usage), "dim"),
    ]
    return _fitted(parts, width)


def keys_line(tabs: Tabs, focused: Widget | None, width: int) -> Text:
    if (page := tabs.current) is None:
        return Text()
    focus = focused.id if focused is not None else None
    if focus in _KEYS_OF and (page.has_composer or focus != "rows"):
        return Text(_KEYS_OF[focus], "dim")
    chat = page.chat
    running = [task for task in chat.tasks if task.status == "running"]
    own = sum(task.is_background for task in running)
    others = sum(_in_background(other) for other in tabs.homes if other is not chat)
    count = f" {own}" * bool(own or others) + f"+{others}" * bool(others)
    waiting = sum(bool(forms) for other, forms in tabs.forms.items() if other not in (chat, None))
    is_plain = isinstance(page, SessionPage) and page.aside is None
    stop = " · Esc stops" * (is_plain and not isinstance(tabs.form, Questions))
    urgent = [
        f"Turn {chat.record.turns + 1}{stop}" * (chat.record.is_running and page.has_composer),
        f"Waiting in other tabs: {waiting}" * bool(waiting),
        "Ctrl+B background" * (own < len(running)),
        "Ctrl+End follows" * (page.place.top is not None and page.has_composer),
    ]
    usual = ["Shift+Tab mode", "F3 session", f"F7 tasks{count}", "F6 tabs", "F8 settings"]
    usual += ["F1 keys", "F10 thinking", "F12 export"]
    parts = [Text(each, "cyan") for each in urgent if each] + [Text(each, "dim") for each in usual]
    return _fitted(parts, width)


def context_share(chat: Chat) -> float:
    return chat.record.context / chat.context_limit if chat.context_limit else 0


def _in_background(chat: Chat) -> int:
    return sum(task.is_background and task.status == "running" for task in chat.tasks)


def _fitted(parts: list[Text], width: int) -> Text:
    """Whole parts are dropped from the end."""
    while len(parts) > 1 and sum(part.cell_len + 3 for part in parts) - 3 > width:
        parts = parts[:-1]
    return Text(" · ", "dim").join(Text.assemble(part, style="not dim") for part in parts)
