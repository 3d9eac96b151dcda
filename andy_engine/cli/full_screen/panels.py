"""The column at the right: the session's figures and grants, or its tasks."""

from collections.abc import Iterator, Mapping
from typing import ClassVar

from rich.text import Text
from textual.binding import BindingType
from textual.widgets import OptionList
from textual.widgets.option_list import Option

from andy_engine import Usage
from andy_engine.cli.chat import Chat
from andy_engine.cli.full_screen.mode_line import context_share
from andy_engine.cli.full_screen.pages import MARKS, ChildPage, OutputPage
from andy_engine.cli.full_screen.tabs import Tabs
from andy_engine.cli.showing import brief, short_path, spending, visible
from andy_engine.sessions import TaskInfo
from andy_tools import revoke

Item = tuple[str | None, Text]
"""Only one with an id can be chosen."""
TRUST = "Trust, and with it every grant"
_BAR_CELLS = 20
_SPENDERS = 8
_COLOURS = {"running": "cyan", "awaiting_input": "yellow", "finished": "green"}


class Panel(OptionList):
    def __init__(self, tabs: Tabs, id: str) -> None:
        super().__init__(id=id, compact=True)
        self._tabs = tabs
        self._items: list[Item] = []

    @property
    def chosen(self) -> str | None:
        return option.id if (option := self.highlighted_option) else None

    @property
    def chat(self) -> Chat:
        assert self._tabs.current is not None  # it is hidden until then
        return self._tabs.current.chat

    def fill(self, items: list[Item]) -> None:
        if items == self._items:
            return
        chosen, self._items = self.chosen, items
        self.set_options(Option(text, id, disabled=id is None) for id, text in items)
        ids = [id for id, _ in items]
        if chosen is not None and chosen in ids:
            self.highlighted = ids.index(chosen)
        elif self.has_focus:
            self.action_first()

    def on_focus(self) -> None:
        if self.highlighted is None:
            self.action_first()


class SessionPanel(Panel):
    BINDINGS: ClassVar[list[BindingType]] = [("x,delete", "revoke")]

    def action_revoke(self) -> None:
        if (rule := self.chosen) is None:
            return
        data = self.chat.workspace.container.settings().data_directory
        try:
            revoke(self.chat.folder, None if rule == TRUST else rule, data)
        except ValueError as error:
            self.chat.say(str(error), "red")
        for chat in self._tabs.homes:
            chat.mark_stale()

    def draw(self, chat: Chat) -> None:
        grants = [*chat.grants, *[TRUST] * chat.has_stored_trust]
        self.fill(
            [
                *((None, line) for line in _figures(chat)),
                (None, _heading("Granted" if grants else "Nothing is granted")),
                *((each, Text(visible(each))) for each in dict.fromkeys(grants)),
            ]
        )


class TasksPanel(Panel):
    BINDINGS: ClassVar[list[BindingType]] = [
        ("x,delete", "end"),
        ("b", "background"),
    ]

    @property
    def chosen_task(self) -> TaskInfo | None:
        return next((task for task in self.chat.tasks if task.id == self.chosen), None)

    def action_end(self) -> None:
        chat, task = self.chat, self.chosen_task
        if task is not None and is_going(task):
            chat.spawn(chat.session.tasks.stop(task.id))
        elif task is not None:
            chat.spawn(chat.session.tasks.delete(task.id))
            for page in self._tabs.pages:
                if page.chat is chat and page.subject == task.id:
                    self._tabs.close(page)

    def action_background(self) -> None:
        if (task := self.chosen_task) is not None:
            self.chat.spawn(self.chat.session.tasks.move_to_background(task.id))

    def on_option_list_option_selected(self) -> None:
        if (task := self.chosen_task) is not None:
            self.chat.spawn(self._open(self.chat, task))

    async def _open(self, chat: Chat, task: TaskInfo) -> None:
        if task.type == "command":
            self._tabs.show(OutputPage(chat, task.id, task.title, await chat.output_of(task.id)))
        else:
            self._tabs.show(ChildPage(chat, (task.id,)))

    def draw(self, chat: Chat) -> None:
        going = [task for task in chat.tasks if is_going(task)]
        ended = [task for task in reversed(chat.tasks) if not is_going(task)]
        self.fill(
            [
                (None, Text(f"Tasks · {len(going)} running", "bold")),
                *map(_card, going),
                *[(None, _heading("Finished"))] * bool(ended),
                *map(_card, ended),
            ]
        )


def is_going(task: TaskInfo) -> bool:
    return task.status in ("running", "awaiting_input")


def _card(task: TaskInfo) -> Item:
    kind = "Shell" if task.type == "command" else f"Agent {brief(task.id, 20)}"
    state = f"exit {task.exit_code}" if task.status == "failed" and task.exit_code else task.status
    if task.status == "running":
        state = "background" if task.is_background else "waited for"
    mark = (f"{MARKS[task.status]} ", _COLOURS.get(task.status, "red"))
    return task.id, Text.assemble(mark, brief(task.title, 56), (f"\n  {kind} · {state}", "dim"))


def _figures(chat: Chat) -> Iterator[Text]:
    record, container = chat.record, chat.workspace.container
    yield Text(f"Session {visible(chat.session.id[:8])}", "bold")
    yield Text(short_path(chat.folder))
    yield _heading("Context")
    filled = min(round(context_share(chat) * _BAR_CELLS), _BAR_CELLS)
    bar = ("█" * filled, "cyan"), ("─" * (_BAR_CELLS - filled), "dim")
    yield Text.assemble(*bar, f" {context_share(chat):.0%}")
    yield Text(f"{record.context:,} of {chat.context_limit:,} tokens")
    yield _heading("Spend")
    yield Text(spending(record.usage))
    yield from _spenders(record.by_model)
    if record.by_child:
        yield _heading("Of that, by child")
        yield from _spenders(record.by_child)
    if servers := container.mcp().status:
        yield _heading("MCP servers")
        yield from (Text(visible(f"{name}: {each.state}")) for name, each in servers.items())


def _spenders(usages: Mapping[str, Usage]) -> Iterator[Text]:
    ranked = sorted(usages, key=lambda name: -usages[name].total_tokens)
    for name in ranked[:_SPENDERS]:
        yield Text.assemble((f"{brief(name, 30)} ", "dim"), spending(usages[name]))
    if rest := ranked[_SPENDERS:]:
        together = sum((usages[name] for name in rest), Usage())
        yield Text.assemble((f"{len(rest)} others ", "dim"), spending(together))


def _heading(text: str) -> Text:
    return Text(f"\n{text}", "bold")
