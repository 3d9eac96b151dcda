"""Telling a Markdown file's code from its prose."""

import re

_FENCED = re.compile(r"^[ \t]*(`{3,}|~{3,})[^`\n]*$.*?(?:^[ \t]*\1[`~]*[ \t]*$|\Z)", re.M | re.S)


def without_fenced_code(text: str) -> str:
    """Spaces take the place of each block, so that positions stay the same."""
    return _FENCED.sub(lambda found: " " * len(found[0]), text)
