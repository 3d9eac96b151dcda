"""Telling a write's receipt, which is new only in its id, from a result that shows progress."""

import re

_MAX_CHARS = 2000
_MAX_IDS = 8
# A tool that declares no effect counts as a write, though it may only page or poll.
_PAGES_OR_POLLS = re.compile(
    r"(^|[^a-z])(advance|check|fetch|find|get|list|more|next|page|poll|pop|read|receive|scroll"
    r"|search|status|step|wait)([^a-z]|$)"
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
_CODE = re.compile(r"(?<![\w-])(?=[\w-]{0,64}\d)(?=[\w-]{0,64}[A-Za-z])[\w-]{3,}|\d{6,}(\.\d+)?")
_UNIT = re.compile(r"\d+[a-zA-Z]{1,3}")
_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:[\d:.+Z-]+")


def without_ids(tool: str, text: str) -> str:
    """`text` as it is if there is any doubt, since a false stop is worse than a late one."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", tool).lower()
    if len(text) > _MAX_CHARS or _PAGES_OR_POLLS.search(name) or _PROGRESS.search(text):
        return text
    bare = _NAMED_ID.sub("\\1\\2\0", _TIME.sub("\0", text))
    bare = _CODE.sub(lambda code: code[0] if _UNIT.fullmatch(code[0]) else "\0", bare)
    if _DID_SOMETHING.search(text):
        bare = re.sub(r"\d+", "\0", bare) if len(text) < 200 and "\0" not in bare else bare
    return bare if bare.count("\0") <= _MAX_IDS else text
