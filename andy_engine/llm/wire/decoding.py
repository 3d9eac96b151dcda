"""What the decoders share: a reply's parts, and why it ended."""

from abc import ABC, abstractmethod

from andy_engine.journal.messages import AssistantMessage, Citation, Finish, ReplyPart, ToolCall
from andy_engine.journal.usage import Usage
from andy_engine.llm.errors import ProviderError
from andy_engine.llm.provider import DeltaSink, ModelReply, call_sink
from andy_engine.llm.wire.history import Json
from andy_tools.support.text import clean

_REASONS: dict[Finish, str] = {
    "stop": "stop tool_calls tool_call function_call end_turn tool_use stop_sequence completed "
    "complete end eos eos_token finished stop_word",
    "length": "length max_tokens max_output_tokens model_length model_context_window_exceeded "
    "continuation max_messages reasoning_deadline_exceeded",
    "paused": "pause_turn",
    "content_filter": "content_filter content_filtered refusal sensitive guardrail_intervened "
    "safety recitation language other blocklist prohibited_content spii model_armor escalation "
    "pup_limited_disabled image_safety image_prohibited_content image_recitation image_other "
    "no_image",
}
_FINISHES = {reason: finish for finish, words in _REASONS.items() for reason in words.split()}
_BAD_GENERATIONS = frozenset(
    {"abort", "aborted", "error", "insufficient_system_resource", "network_error", "none"}
    | {"malformed_function_call", "malformed_response", "malformed_model_output"}
    | {"malformed_tool_use", "too_many_tool_calls", "unexpected_tool_call"}
    | {"schema_enforcement_failed", "finish_reason_unspecified"}
)


class ReportedError(Exception):
    """An error object inside a reply that began well."""


class Decoder(ABC):
    """Reads one reply, whole or event by event. Malformed JSON may raise anything."""

    def __init__(self, deltas: DeltaSink | None) -> None:
        self._deltas, self._arguments = deltas, call_sink(deltas)
        self.is_over = False
        """The format's last event has come, whether or not the server hangs up."""

    @abstractmethod
    def feed(self, event: Json) -> bool:
        """Returns whether the event held any part of the reply, as opposed to a keep-alive."""

    @property
    @abstractmethod
    def usage(self) -> Usage | None: ...

    @abstractmethod
    def reply(self) -> ModelReply:
        """Raises ProviderError unless the model had finished."""

    def end(self) -> None:  # noqa: B027
        """The stream has said `[DONE]`."""


class ReplyBuilder:
    """Collects a reply's blocks in order. Text and calls are kept once, outside the parts."""

    def __init__(self) -> None:
        self.calls: list[ToolCall] = []
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._parts: list[ReplyPart] = []
        self._citations: list[Citation] = []

    def add_text(self, text: str, native: Json | None) -> None:
        self._text.append(text := clean(text))
        self._parts.append(ReplyPart("text", len(text), native))

    def add_call(self, call: ToolCall, native: Json | None) -> None:
        self.calls.append(call)
        self._parts.append(ReplyPart("call", 0, native))

    def add_reasoning(self, readable: str, native: Json) -> None:
        self._reasoning += [readable] if readable else []
        self._parts.append(ReplyPart("reasoning", 0, native))

    def cite(self, url: object, title: object, text: object) -> None:
        if url:
            self._citations.append(
                Citation(*(clean(str(each or "")) for each in (url, title, text)))
            )

    def add_other(self, native: Json) -> None:
        self._parts.append(ReplyPart("other", 0, native))

    def message(self, finish: Finish) -> AssistantMessage:
        return AssistantMessage(
            "".join(self._text),
            tuple(self.calls),
            finish=finish,
            reasoning="\n\n".join(self._reasoning),
            parts=tuple(self._parts),
            citations=tuple(self._citations),
        )


def without(block: Json, *names: str) -> Json:
    """What is left of a block to keep. Null fields go too: request schemas refuse some."""
    return {key: value for key, value in block.items() if key not in names and value is not None}


def finish_of(reason: object, has_calls: bool) -> Finish:
    """Every format's words for why a reply ended. An unknown one is never taken for success."""
    word = str(reason).lower()
    if word in _FINISHES:
        return _FINISHES[word]
    if word == "unexpected_tool_call" and has_calls:
        return "stop"
    if word in _BAD_GENERATIONS:
        why = "" if reason is None else f" ({reason})"
        raise ProviderError(f"the reply ended before the model had finished{why}")
    raise ProviderError(f"the reply ended for an unknown reason: {reason}", kind="rejected")
