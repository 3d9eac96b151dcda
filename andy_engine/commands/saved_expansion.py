"""Turning a saved prompt or a skill into a message, with its files and its commands' output."""

import os
import re
from collections.abc import Iterator

from andy_engine.commands.services import use_tool
from andy_engine.sessions import Expansion, Session
from andy_engine.sessions.session import core_of
from andy_tools.skills.arguments import Arguments
from andy_tools.support.markdown import without_fenced_code

MAX_INCLUDES = 20
_PART = re.compile(
    r"^[ \t]*```![ \t]*\n(?P<block>(?:.*\n)*?)[ \t]*```[ \t]*$"
    r"|(?<![\w`$])!`(?P<span>[^`\n]+)`"  # but not the end of `println!`
    r"|^!(?![\[`!=]|[A-Z]+\b(?!=))(?P<line>.+)$"  # but not an image, or !IMPORTANT
    r"|(?<!\S)@(?P<path>\S*[^\s.,;:!?)])",
    re.MULTILINE,
)


async def expand(
    session: Session, body: str, arguments: Arguments, *, runs_lines: bool
) -> Expansion:
    """In one pass, so that nothing in an argument, a file or an output is itself expanded."""
    folder = (await core_of(session).run_at_hand()).setup.working_directory

    def parts() -> Iterator[re.Match[str]]:
        prose = without_fenced_code(body)
        for found in _PART.finditer(body):
            if found["path"]:
                path = folder / os.path.expanduser(arguments.in_prose(found["path"]))  # noqa: PTH111
                if os.path.lexists(path) and not os.path.isdir(path):  # noqa: PTH112 (else a mention)
                    yield found
            elif not found["line"] or (runs_lines and prose[found.start()] == "!"):
                yield found

    if len(includes := list(parts())) > MAX_INCLUDES:
        raise ValueError(f"A saved prompt may have {MAX_INCLUDES} files and shell lines.")
    pieces, files, place = [], dict[str, str](), 0
    for found in includes:
        if found["path"]:
            path = arguments.in_prose(found["path"])
            if (result := await use_tool(session, "read_file", path=path)).is_error:
                raise ValueError(f"The prompt was not sent. {result.text}")
            files[path] = f"{path}:\n{result.text}"
        else:
            line = arguments.in_command(found["span"] or found["line"] or found["block"].strip())
            result = await use_tool(session, "run_shell", command=line)
            if "exit_code" not in result.metadata:
                raise ValueError(f"The prompt was not sent. {result.text}")
            pieces.append(arguments.in_prose(body[place : found.start()]))
            pieces.append(result.text.removesuffix("[exit code 0]").strip())
            place = found.end()
    text = "".join(pieces) + arguments.in_prose(body[place:])
    return Expansion("\n\n".join(filter(None, [text, arguments.unplaced, *files.values()])))
