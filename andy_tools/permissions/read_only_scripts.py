"""Scripts for sed, awk and jq that do no more than print their input, changed or not."""

import re

from andy_tools.permissions.reading import SOME_NAME


def _pattern(end: str) -> str:
    # seds differ on whether a bracket can hide the delimiter, so none here may hold it.
    bracket = rf"\[\^?+\]?+(?:[^][\\\n{end}]|\\[a-z]|\[:\w+:\])*+\]"
    return rf"[{end}](?:[^[\\\n{end}]|\\.|{bracket})*+[{end}]"


_ADDRESS = rf"(?:[+~]?\d++(?:~\d++)?|\$|{_pattern('/')}I?)"
_SUBSTITUTION = "|".join(
    rf"s{_pattern(end)}(?:[^\\\n{end}]|\\.)*+[{end}][gpiI\d]*+" for end in "/|#,:@"
)
_SED = re.compile(
    rf"(?:[ \n;}}]++|(?:{_ADDRESS}(?:, *+{_ADDRESS})?)? *+!? *+"
    rf"(?:\{{|(?:[=DdGgHhlNnPpQqx]|{_SUBSTITUTION})(?= *+(?:[\n;}}]|\Z))))*+"
)
# Sought in strings and patterns too, since only a parser could tell those from code.
_AWK_DOES_MORE = re.compile(r"system|getline|extension|ARGV|ENVIRON|SYMTAB|@")
_JQ_DOES_MORE = re.compile(r"(?<![.\w])(env|import|include|modulemeta)\b|\bENV\b")


def only_prints(program: str, script: str) -> bool:
    if SOME_NAME in script:
        return False
    if program == "sed":
        return _SED.fullmatch(script) is not None
    if program == "jq":
        return not _JQ_DOES_MORE.search(script)
    # Without getline, `>` and `|` can redirect only after a print.
    return not (_AWK_DOES_MORE.search(script) or set(">|") & set(script.partition("print")[2]))
