"""Telling a write's receipt, which is new only in its id, from a result that shows progress."""

import re

_MAX_CHARS = 2000
_MAX_IDS = 8
# `re` compiles these at first use. At import they would add 8 ms to every cold start.

# A tool that declares no effect counts as a write, though it may only page or poll.
_PAGES_OR_POLLS = (
    r"\b(advance|check|claim|consume|dequeue|fetch|find|get|list|more|next|page|poll|pop|process"
    r"|read|receive|scroll|search|state|status|step|take|wait)\b"
)
_MAKES = (
    r"\b(add|book|charge|create|email|insert|issue|make|new|notify|open|order|pay|place|post"
    r"|publish|refund|register|save|schedule|send|submit|transfer)\b"
)
_PROGRESS = (
    r"(?i)\d ?%|\b\d+ ?(/|of) ?\d+\b"
    r"|\b(remaining|left|page|offset|cursor|progress|has_more|next\w*)\b"
)
_DID_SOMETHING = (
    r"(?i)\b(added|booked|charged|created|filed|inserted|issued|logged|opened|ordered|paid|placed"
    r"|posted|published|queued|recorded|refunded|registered|saved|scheduled|sent|stored"
    r"|submitted)\b"
)
_NAMED_ID = (
    r"((?:\b|_)(?i:id|uuid|ref|reference|number|receipt|token|at|time|timestamp)|[a-z]Id|#)"
    r"""(["']? ?[:=]? ?["']?)(?=[\w.:+-]{0,64}\d)[\w.:+-]+"""
)
_RANDOM = r"(?<![\w-])(?=(?:[\w-]{0,40}?\d[a-zA-Z]){2})[\w-]{8,}"
_CODE = r"(?<![\w-])[A-Za-z][\w-]{0,64}\d[\w-]*"
_SERIAL = r"(?:^|(?<=[A-Za-z] ))\d+(?![\w.,]*\d|[\w%]| \w+s\b)"  # but not "120 rows"
_TIME = r"\d{4}-\d\d-\d\d[T ]\d\d:[\d:.+Z-]+"


def without_ids(tool: str, text: str) -> str:
    """`text` as it is if there is any doubt, since a false stop is worse than a late one."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", tool).lower()
    if len(text) > _MAX_CHARS or re.search(_PAGES_OR_POLLS, name) or re.search(_PROGRESS, text):
        return text
    bare = re.sub(_RANDOM, "\0", re.sub(_NAMED_ID, "\\1\\2\0", re.sub(_TIME, "\0", text)))
    if re.search(_MAKES, name) or re.search(_DID_SOMETHING, text):
        bare = re.sub(_CODE, "\0", bare)
        bare = bare if "\0" in bare else re.sub(_SERIAL, "\0", bare, count=1)
    return bare if bare.count("\0") <= _MAX_IDS else text
