"""Telling a write's receipt, which is new only in its id, from a result that shows progress."""

import re

_MAX_CHARS = 2000
_MAX_IDS = 8
# A tool that declares no effect counts as a write, though it may only page or poll.
_PAGES_OR_POLLS = re.compile(
    r"\b(advance|check|claim|consume|dequeue|fetch|find|get|list|more|next|page|poll|pop|process"
    r"|read|receive|scroll|search|state|status|step|take|wait)\b"
)
_MAKES = re.compile(
    r"\b(add|book|charge|create|email|insert|issue|make|new|notify|open|order|pay|place|post"
    r"|publish|refund|register|save|schedule|send|submit|transfer)\b"
)
_PROGRESS = re.compile(
    r"\d ?%|\b\d+ ?(/|of) ?\d+\b|\b(remaining|left|page|offset|cursor|progress|has_more|next\w*)\b",
    re.I,
)
_DID_SOMETHING = re.compile(
    r"\b(added|booked|charged|created|filed|inserted|issued|logged|opened|ordered|paid|placed|posted"
    r"|published|queued|recorded|refunded|registered|saved|scheduled|sent|stored|submitted)\b",
    re.I,
)
_NAMED_ID = re.compile(
    r"((?:\b|_)(?i:id|uuid|ref|reference|number|receipt|token|at|time|timestamp)|[a-z]Id|#)"
    r"""(["']? ?[:=]? ?["']?)(?=[\w.:+-]{0,64}\d)[\w.:+-]+"""
)
_RANDOM = re.compile(r"(?<![\w-])(?=(?:[\w-]{0,40}?\d[a-zA-Z]){2})[\w-]{8,}")
_CODE = re.compile(r"(?<![\w-])[A-Za-z][\w-]{0,64}\d[\w-]*")
_SERIAL = re.compile(r"(?:^|(?<=[A-Za-z] ))\d+(?![\w.,]*\d|[\w%]| \w+s\b)")  # but not "120 rows"
_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:[\d:.+Z-]+")


def without_ids(tool: str, text: str) -> str:
    """`text` as it is if there is any doubt, since a false stop is worse than a late one."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", tool).lower()
    if len(text) > _MAX_CHARS or _PAGES_OR_POLLS.search(name) or _PROGRESS.search(text):
        return text
    bare = _RANDOM.sub("\0", _NAMED_ID.sub("\\1\\2\0", _TIME.sub("\0", text)))
    if _MAKES.search(name) or _DID_SOMETHING.search(text):
        bare = _CODE.sub("\0", bare)
        bare = bare if "\0" in bare else _SERIAL.sub("\0", bare, count=1)
    return bare if bare.count("\0") <= _MAX_IDS else text
