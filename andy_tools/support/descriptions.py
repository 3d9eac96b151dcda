"""Where people describe a parameter: in the docstring, or beside its type."""

import inspect
import re
from collections.abc import Container, Iterator
from typing import Annotated, Any, get_args, get_origin

# The parameter sections of Google, Sphinx and NumPy docstrings. Everything else is kept.
_SECTION = re.compile(
    r"^(Args|Arguments|Parameters|Params):[ ]*\n(\n*([ ]|[-*•] ).*\n?)*"
    r"|^:(param|type) .*\n?([ ].*\n?)*"
    r"|^Parameters\n-+\n(\n*(\w[\w, ]* :.*|[ ].*|\w+(?=\n ))\n?)*",
    re.MULTILINE,
)
_BULLET = re.compile(r"^( *)[-*•] +[`*]*(\w+)[`*]*( \(.*?\))?[`*]*(?::| [-\u2013—])[`*]*", re.M)
_HEADINGS = re.compile(r"^(Args|Arguments|Parameters|Params):?|^:param|^:type .*", re.MULTILINE)


def read_docstring(function: Any, names: Container[str]) -> tuple[str, dict[str, str]]:
    """The tool's description, and each parameter's. What cannot be placed stays in the first."""
    text = inspect.getdoc(function) or ""
    sections = "\n".join(found[0] for found in _SECTION.finditer(text))
    if not sections:
        return text, {}
    import docstring_parser

    def unbulleted(bullet: re.Match[str]) -> str:
        return (
            f"{bullet[1] or '    '}{bullet[2]}{bullet[3] or ''}:"
            if bullet[2] in names
            else bullet[0]
        )

    sections = _BULLET.sub(unbulleted, sections)
    try:
        listed = docstring_parser.parse(f"Summary.\n\n{sections}").params
    except docstring_parser.ParseError:
        return text, {}
    notes = {
        name: " ".join(each.description.split())
        for each in listed
        for name in re.split(", *", each.arg_name.lstrip("*"))
        if each.description and name in names
    }
    known = (each for each in listed if each.arg_name.lstrip("*").split(",")[0] in names)
    placed = " ".join(f"{each.arg_name} {each.type_name} {each.description}" for each in known)
    if _words(_HEADINGS.sub("", sections)) - _words(f"{placed} optional"):
        return text, notes
    return re.sub(r"\n{3,}", "\n\n", _SECTION.sub("", text)).strip(), notes


def notes_in(hint: Any) -> Iterator[str]:
    """Plain strings and `Doc` objects in `Annotated`, at any depth."""
    if get_origin(hint) is Annotated:
        notes = (getattr(each, "documentation", each) for each in hint.__metadata__)
        yield from (inspect.cleandoc(note) for note in notes if isinstance(note, str))
    for part in get_args(getattr(hint, "__value__", hint)):
        yield from notes_in(part)


def described(schema: dict[str, Any], *notes: str | None) -> dict[str, Any]:
    text = " ".join(dict.fromkeys(filter(None, (*notes, schema.get("description")))))
    return schema | {"description": text} if text else schema


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))
