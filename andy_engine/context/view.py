"""The messages of the next request: a fold over the journal that never changes the journal."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from andy_engine.context.tokens import message_weight
from andy_engine.journal.entries import (
    Checkpoint,
    Clipped,
    Entry,
    Filtered,
    ImagesWithheld,
    Masked,
    ReasoningWithheld,
    RunStarted,
)
from andy_engine.journal.messages import AssistantMessage, Message, Notice, ToolMessage, UserMessage

MASK_WEIGHT = 40
"""A masked result weighs about this much, so a lighter one is left alone."""
_IMAGE_STUB = "\n[An image was here. The provider would not accept it.]"


@dataclass(slots=True, eq=False)
class Row:
    ref: int
    """The position in the journal. A checkpoint's is -1."""
    original: Message
    shown: Message
    weight: int
    is_masked: bool = False

    @property
    def maskable_weight(self) -> int:
        if self.is_masked or not isinstance(self.shown, ToolMessage):
            return 0
        return max(self.weight - MASK_WEIGHT, 0)


class View:
    def __init__(self, max_result_chars: int) -> None:
        self.max_result_chars = max_result_chars
        self.rows: list[Row] = []
        self.messages: tuple[Message, ...] = ()
        self.weight = 0
        self.is_partial = False
        """Something has left the view."""
        self.requests: list[Row] = []
        """This run's user messages, which stay in view whatever else leaves."""
        self._round: dict[str, Row | None] = {}
        self._missing = 0

    @property
    def latest_results(self) -> list[Row]:
        """Those that came after the model's last reply, which it has yet to read."""
        results = []
        for row in reversed(self.rows):
            if isinstance(row.shown, AssistantMessage):
                break
            if isinstance(row.shown, ToolMessage):
                results.append(row)
        return results

    @property
    def unanswered(self) -> tuple[int, ...]:
        """The refs of this run's user messages that no reply has followed."""
        replies = (row.ref for row in self.rows if isinstance(row.shown, AssistantMessage))
        last_reply = max(replies, default=-1)
        return tuple(row.ref for row in self.requests if row.ref > last_reply and row in self.rows)

    def apply(self, entry: Entry, ref: int) -> None:
        match entry:
            case ToolMessage():
                self._add_result(entry, ref)
            case AssistantMessage() if entry.tool_calls or entry.text.strip():  # else it is refused
                self._add(_row(ref, entry, entry))
                self._round = dict.fromkeys([call.key for call in entry.tool_calls])
                self._missing = len(self._round)
            case UserMessage():
                self._add(_row(ref, entry, entry))
                self.requests.append(self.rows[-1])
            case Notice():
                self._add(_row(ref, entry, entry))
            case RunStarted():
                self.requests = []
            case Filtered():
                self.rows = [row for row in self.rows if row.ref not in entry.withdrawn]
                self.requests = [row for row in self.requests if row.ref not in entry.withdrawn]
                self._recount()
            case ReasoningWithheld():
                for row, message in zip(self.rows, without_reasoning(self.messages), strict=True):
                    _show(row, message)
                self._recount()
            case Masked() | Clipped() | Checkpoint() | ImagesWithheld():
                self._shrink(entry)
                self._recount()
                self.is_partial = True

    def _add(self, row: Row) -> None:
        self.rows.append(row)
        self.messages += (row.shown,)
        self.weight += row.weight

    def _recount(self) -> None:
        self.messages = tuple(row.shown for row in self.rows)
        self.weight = sum(row.weight for row in self.rows)

    def _add_result(self, message: ToolMessage, ref: int) -> None:
        """Results are journalled as they finish, and shown in the order of their calls."""
        shown = message
        if len(message.result.text) > self.max_result_chars:
            shown = _with_text(
                message, head_and_tail(message.result.text, self.max_result_chars, ref)
            )
            self.is_partial = True
        self._round[message.call_key] = _row(ref, message, shown)
        self._missing -= 1
        if not self._missing:
            for row in filter(None, self._round.values()):
                self._add(row)
            self._round = {}

    def _shrink(self, entry: Masked | Clipped | Checkpoint | ImagesWithheld) -> None:
        match entry:
            case Masked():
                for row in self.rows:
                    if row.ref < entry.before and row.maskable_weight:
                        _mask(row)
            case Clipped():
                for row in self.latest_results:
                    _clip(row, entry.chars)
            case Checkpoint():
                self._cut(entry)
            case ImagesWithheld():
                bare = without_images(self.messages, entry.keeps_latest)
                for row, message in zip(self.rows, bare, strict=True):
                    _show(row, message)
                for row in self.requests:
                    if row not in self.rows:  # a checkpoint would bring its images back
                        _show(row, _with_image_stub(row.shown))

    def _cut(self, checkpoint: Checkpoint) -> None:
        kept = [row for row in self.rows if row.ref >= max(checkpoint.keep_from, 0)]
        while kept and isinstance(kept[0].shown, ToolMessage):
            del kept[0]  # only a damaged journal cuts between a call and its result
        cut = (row.shown for row in self.requests if row.ref < checkpoint.keep_from)
        images = tuple(image for m in cut if isinstance(m, UserMessage) for image in m.images)
        message = UserMessage(checkpoint.text, images)
        self.rows = [_row(-1, message, message), *kept]


def without_images(messages: Sequence[Message], keeps_latest: bool) -> tuple[Message, ...]:
    """`keeps_latest` spares the images that came after the model's last reply."""
    replies = (i for i, message in enumerate(messages) if isinstance(message, AssistantMessage))
    end = max(replies, default=0) if keeps_latest else len(messages)
    return (*map(_with_image_stub, messages[:end]), *messages[end:])


def without_reasoning(messages: Sequence[Message]) -> tuple[Message, ...]:
    """Every reply as if another endpoint had made it."""
    return tuple(
        replace(message, origin="", extras=None, parts=())
        if isinstance(message, AssistantMessage) and message.origin
        else message
        for message in messages
    )


def _with_image_stub(message: Message) -> Message:
    if isinstance(message, UserMessage) and message.images:
        return UserMessage(message.text + _IMAGE_STUB)
    if isinstance(message, ToolMessage) and message.result.images:
        result = replace(message.result, text=message.result.text + _IMAGE_STUB, images=())
        return replace(message, result=result)
    return message


def head_and_tail(text: str, limit: int, ref: int) -> str:
    if len(text) <= limit:
        return text
    marker = f"\n[… truncated. recall(ref={ref}) has all {len(text):,} characters …]\n"
    room = max(limit - len(marker), 0)
    return text[: room - room // 3] + marker + text[len(text) - room // 3 :]


def _row(ref: int, original: Message, shown: Message) -> Row:
    return Row(ref, original, shown, message_weight(shown))


def _show(row: Row, message: Message) -> None:
    if message is not row.shown:
        row.shown, row.weight = message, message_weight(message)


def _with_text(message: ToolMessage, text: str) -> ToolMessage:
    return replace(message, result=replace(message.result, text=text))


def _mask(row: Row) -> None:
    assert isinstance(row.original, ToolMessage)
    result = row.original.result
    images = f" and {len(result.images)} images" if result.images else ""
    stub = f"[{len(result.text):,} characters{images} hidden to save room: recall(ref={row.ref})]"
    _show(row, replace(row.original, result=replace(result, text=stub, images=())))
    row.is_masked = True


def _clip(row: Row, chars: int) -> None:
    assert isinstance(row.original, ToolMessage) and isinstance(row.shown, ToolMessage)
    if len(row.shown.result.text) > chars and not row.is_masked:
        _show(row, _with_text(row.shown, head_and_tail(row.original.result.text, chars, row.ref)))
