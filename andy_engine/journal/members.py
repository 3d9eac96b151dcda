"""Where one child stands: a fold over what its parent's journal says of it."""

from andy_engine.journal.entries import (
    ChildEntry,
    Delegated,
    Marked,
    Received,
    Reported,
    RunEnded,
    RunStarted,
)
from andy_engine.journal.messages import UserMessage
from andy_engine.journal.stop_reason import StopReason

AboutChild = ChildEntry | Delegated | Reported | Received | Marked


class Member:
    """One sub-agent, as its parent's journal describes it."""

    def __init__(self, first: Delegated) -> None:
        self.id, self.type, self.task = first.child, first.type, first.text
        self.calls: dict[str | None, Delegated] = {}
        self.mail: list[str] = []
        self.run_start: int | None = None
        """Where its unfinished run begins, in its own journal."""
        self.stop_reason: StopReason | None = None
        self.report = ""
        self.is_for_model = False
        self.is_unread = False
        self.is_waited_for = False
        """Some message of its latest work was sent by a caller that waits."""
        self.marks: set[str] = set()

    @property
    def is_at_work(self) -> bool:
        return self.run_start is not None or bool(self.mail)

    @property
    def outlives(self) -> bool:
        return "background" in self.marks

    def apply(self, entry: AboutChild, length: int) -> None:
        match entry:
            case Marked():
                self.marks.add(entry.mark)
            case Delegated():
                if not self.is_at_work:
                    self.marks.clear()
                    self.is_waited_for = False
                if not (self.is_at_work or self.is_unread):
                    self.report, self.is_for_model = "", False
                self.is_waited_for |= not entry.is_background
                self.is_for_model |= entry.call_key is not None
                self.calls[entry.call_key] = entry
                self.mail.append(entry.text)
            case ChildEntry(entry=RunStarted()):
                self.run_start = length
            case ChildEntry(entry=RunEnded()):
                self.run_start = None
            case ChildEntry(entry=UserMessage()):
                del self.mail[:1]
            case Reported():
                self.stop_reason, self.is_unread = entry.stop_reason, self.is_for_model
                self.report = f"{self.report}\n\n{entry.text}".strip()
                if entry.stop_reason in (StopReason.CANCELLED, StopReason.ERROR):
                    self.mail.clear()
            case Received():
                self.is_unread = False
