"""The messages of the next request: a fold over the journal that never changes the journal."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace

from andy_engine.context.facts import Fact, facts_in, listed
from andy_engine.context.reading import attached, attachments_of
from andy_engine.context.tokens import message_weight, text_weight
from andy_engine.journal.entries import (
    Checkpoint,
    Clipped,
    Entry,
    Filtered,
    ImagesHidden,
    ImagesWithheld,
    Masked,
    ReasoningWithheld,
    Reminded,
    RunStarted,
)
from andy_engine.journal.messages import AssistantMessage, Message, Notice, ToolMessage, UserMessage
from andy_tools.attachments import apart
from andy_tools.results import ToolResult

MASK_WEIGHT = 40
"""A masked result weighs about this much, so a lighter one is left alone."""
_FACTS_SHARE = 0.35  # of a result's weight may stay when it is masked,
_MAX_FACTS_WEIGHT = 250  # and no more than this
_KEPT_CHARS = 64_000  # of a long result, for its facts
_REFUSED = "\n[{} was here. The provider would not accept it.]"


@dataclass(slots=True, eq=False)
class Row:
    ref: int
    """The position in the journal. A checkpoint's is -1."""
    original: Message
    """Only as much of it as may yet be shown, so that memory follows the window."""
    shown: Message
    weight: int
    is_whole: bool = True
    chars: int = 0
    attached: str = ""
    """The true size of a result, and what came with it."""
    is_masked: bool = False
    facts: Sequence[Fact] = ()
    """What its mask still shows."""
    quotes: tuple[tuple[int, int], ...] = ()
    """The passages in it, if it is a reminder."""

    def maskable_weight(self, keeps_facts: bool) -> int:
        """The least that masking frees."""
        if not isinstance(self.shown, ToolMessage):
            return self.weight if self.quotes else 0
        if self.is_masked:
            return 0 if keeps_facts else text_weight(listed(self.facts))
        if keeps_facts and gives_instructions(self.shown.result):
            return 0
        return max(self.weight - MASK_WEIGHT - keeps_facts * _room_for_facts(self), 0)


class View:
    def __init__(self, max_result_chars: int) -> None:
        self.max_result_chars = max_result_chars
        self.rows: list[Row] = []
        self.messages: tuple[Message, ...] = ()
        self.weight = 0
        self.attachment_sizes: list[tuple[int, int]] = []
        """The ref and bytes of each image and file in view."""
        self.is_partial = False
        """Something has left the view."""
        self.requests: list[Row] = []
        """This run's user messages, which stay in view whatever else leaves."""
        self.is_reminder_due = False
        """A message has come or a window has started, and no reminder or reply has followed."""
        self._round: dict[str, Row | None] = {}
        self._missing = 0
        self.last_reply = -1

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
        return tuple(row.ref for row in self.requests if row.ref > self.last_reply)

    def apply(self, entry: Entry, ref: int) -> None:
        match entry:
            case ToolMessage():
                self._add_result(entry, ref)
            case AssistantMessage() if (  # an empty one is refused
                entry.tool_calls or entry.text.strip() or (entry.finish == "paused" and entry.parts)
            ):
                self._add(_row(ref, entry, entry))
                self._round = dict.fromkeys([call.key for call in entry.tool_calls])
                self._missing, self.is_reminder_due = len(self._round), False
                self.last_reply = ref
            case UserMessage():
                self._add(_row(ref, entry, entry))
                self.requests.append(self.rows[-1])
                self.is_reminder_due = True
            case Notice(topic="result") if len(entry.text) > self.max_result_chars:
                cut = Notice(entry.topic, head_and_tail(entry.text, self.max_result_chars, ref))
                self._add(Row(ref, cut, cut, message_weight(cut), is_whole=False))
                self.is_partial = True
            case Notice():
                self._add(_row(ref, entry, entry))
            case RunStarted():
                self.requests = []
            case Filtered():
                self._withdraw(entry.withdrawn)
            case Reminded():
                self._add_reminder(entry, ref)
            case ReasoningWithheld():
                for row, message in zip(self.rows, without_reasoning(self.messages), strict=True):
                    _show(row, message)
                self._recount()
            case Masked() | Clipped() | Checkpoint() | ImagesWithheld() | ImagesHidden():
                self._shrink(entry)
                self._recount()
                self.is_partial = True

    def _add(self, row: Row) -> None:
        self.rows.append(row)
        self.messages += (row.shown,)
        self.weight += row.weight
        if attachments := attachments_of(row.shown):
            self.attachment_sizes += [(row.ref, len(each.data)) for each in attachments]

    def _recount(self) -> None:
        self.messages = tuple(row.shown for row in self.rows)
        self.weight = sum(row.weight for row in self.rows)
        self.attachment_sizes = [
            (r.ref, len(i.data)) for r in self.rows for i in attachments_of(r.shown)
        ]

    def _withdraw(self, refs: Sequence[int]) -> None:
        for row in self.requests:
            if row.ref in refs and row not in self.rows and self.rows[0].ref < 0:  # in a checkpoint
                record, said = self.rows[0].shown, row.original
                assert isinstance(record, UserMessage) and isinstance(said, UserMessage)
                text = record.text.replace(f"\n{said.text}\n", "\n(withdrawn)\n")
                kept = (each for each in attachments_of(record) if each not in attachments_of(said))
                _show(self.rows[0], UserMessage(text, *apart(kept)))
        # A reminder goes with its message, since it may be what was refused.
        since = min(refs, default=self.last_reply)
        self.rows = [r for r in self.rows if r.ref not in refs and not (r.quotes and r.ref > since)]
        self.requests = [row for row in self.requests if row.ref not in refs]
        self._recount()

    def _add_reminder(self, entry: Reminded, ref: int) -> None:
        """Neither place has been sent yet, so the request's prefix stays as it was."""
        unanswered, notice = self.unanswered, Notice("reminder", entry.text)
        places = (place for place, row in enumerate(self.rows) if row.ref in unanswered)
        (row := _row(ref, notice, notice)).quotes = entry.passages
        self.rows.insert(next(places, 1), row)
        self.is_reminder_due = False
        self._recount()

    def _add_result(self, message: ToolMessage, ref: int) -> None:
        """Results are journalled as they finish, and shown in the order of their calls."""
        shown, text, limit = message, message.result.text, self.max_result_chars
        if len(text) > limit:
            shown = _with_text(message, head_and_tail(text, limit, ref))
            message = _with_text(message, ends_of(text, max(2 * limit, _KEPT_CHARS)))
            self.is_partial = True
        row = self._round[message.call_key] = _row(ref, message, shown)
        row.chars = len(text)
        if message.result.images or message.result.files:
            row.attached = attached(message)
        self._missing -= 1
        if not self._missing:
            for row in filter(None, self._round.values()):
                self._add(row)
            self._round = {}

    def _shrink(self, entry: Masked | Clipped | Checkpoint | ImagesWithheld | ImagesHidden) -> None:
        match entry:
            case Masked():
                self._mask(entry)
            case Clipped():
                for row in self.latest_results:
                    _clip(row, entry.chars)
            case Checkpoint():
                self._cut(entry)
            case ImagesHidden():
                for row in {*self.rows, *self.requests}:
                    if row.ref < entry.before and attachments_of(row.shown):
                        _hide_images(row)
            case ImagesWithheld():
                bare = without_images(self.messages, entry.keeps_latest)
                for row, message in zip(self.rows, bare, strict=True):
                    _show(row, message)
                for row in self.requests:
                    if row not in self.rows:  # a checkpoint would bring its images back
                        _show(row, _with_image_stub(row.shown))

    def _mask(self, entry: Masked) -> None:
        self.rows = [row for row in self.rows if not (row.quotes and row.ref < entry.before)]
        kept: set[str] = set()
        for row in self.rows:
            if row.ref < entry.before and row.maskable_weight(entry.keeps_facts):
                _mask(row, _room_for_facts(row) * entry.keeps_facts, kept)
            kept.update(fact.value for fact in row.facts)

    def _cut(self, checkpoint: Checkpoint) -> None:
        kept = [
            row for row in self.rows if row.ref >= max(checkpoint.keep_from, 0) and not row.quotes
        ]
        while kept and isinstance(kept[0].shown, ToolMessage):
            del kept[0]  # only a damaged journal cuts between a call and its result
        cut = (row.shown for row in self.requests if row.ref < checkpoint.keep_from)
        message = UserMessage(checkpoint.text, *apart(a for m in cut for a in attachments_of(m)))
        self.rows, self.is_reminder_due = [_row(-1, message, message), *kept], True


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


def _with_image_stub(message: Message, stub: str | None = None) -> Message:
    """Files go as images do."""
    if not attachments_of(message):
        return message
    if stub is None:
        stub = _REFUSED.format("A file" if "file" in attached(message) else "An image")
    if isinstance(message, ToolMessage):
        result = replace(message.result, text=message.result.text + stub, images=(), files=())
        return replace(message, result=result)
    return UserMessage(message.text + stub)


def _hide_images(row: Row) -> None:
    what = "Files" if "file" in attached(row.shown) else "Images"
    if row.ref < 0:  # a checkpoint, which shows those of the requests that it cut
        stub = f"\n[{what} were here, and are hidden to save room. recall can show them.]"
    else:
        offset = (
            row.chars if isinstance(row.shown, ToolMessage) else len(getattr(row.shown, "text", ""))
        )
        stub = f"\n[{what} hidden to save room: recall(ref={row.ref}, offset={offset})]"
    _show(row, _with_image_stub(row.shown, stub))
    row.original = _with_image_stub(row.original, "")


def ends_of(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2]}\n{text[-limit // 2 :]}"


def head_and_tail(text: str, limit: int, ref: int, chars: int = 0) -> str:
    """`chars` is the true length, if `text` is only its ends."""
    if len(text) <= limit:
        return text
    marker = f"\n[… truncated. recall(ref={ref}) has all {chars or len(text):,} characters …]\n"
    room = max(limit - len(marker), 0)
    return text[: room - room // 3] + marker + text[len(text) - room // 3 :]


def _row(ref: int, original: Message, shown: Message) -> Row:
    return Row(ref, original, shown, message_weight(shown), shown is original)


def _show(row: Row, message: Message) -> None:
    if message is not row.shown:
        row.shown, row.weight, row.is_whole = message, message_weight(message), False


def _with_text(message: ToolMessage, text: str) -> ToolMessage:
    return replace(message, result=replace(message.result, text=text))


def gives_instructions(result: ToolResult) -> bool:
    return result.metadata.get("instructions") is True and not result.is_error


def _room_for_facts(row: Row) -> int:
    return min(int(row.weight * _FACTS_SHARE), _MAX_FACTS_WEIGHT)


def _mask(row: Row, facts_weight: int, kept: Container[str]) -> None:
    """`kept` are the values that earlier masks show."""
    assert isinstance(row.original, ToolMessage)
    result = row.original.result
    images = f" and {row.attached}" if row.attached else ""
    stub = f"[{row.chars:,} characters{images} hidden to save room: recall(ref={row.ref})]"
    if gives_instructions(result):
        stub = f"[Instructions, now hidden. Read them before you go on: recall(ref={row.ref})]"
    facts = [f for f in facts_in(result.text) if f.value not in kept] if facts_weight else []
    while facts and text_weight(held := f" It held: {listed(facts)}") > facts_weight:
        del facts[len(facts) * 9 // 10 :]
    stub += held if facts else ""
    _show(row, replace(row.original, result=replace(result, text=stub, images=(), files=())))
    row.is_masked, row.facts, row.original = True, facts, row.shown


def _clip(row: Row, chars: int) -> None:
    assert isinstance(row.original, ToolMessage) and isinstance(row.shown, ToolMessage)
    if len(row.shown.result.text) > chars and not row.is_masked:
        text = head_and_tail(row.original.result.text, chars, row.ref, row.chars)
        _show(row, _with_text(row.shown, text))
