"""Starting a conversation, in the terminal that suits."""

import shutil
from contextlib import suppress

from prompt_toolkit import PromptSession

from andy_engine.cli.choices import COMPLETED, Choices
from andy_engine.cli.setup import Launch
from andy_engine.cli.showing import can_draw, visible

_FEWEST_COLUMNS, _FEWEST_LINES = 40, 12


async def converse(choices: Choices, is_inline: bool) -> int:
    choices.is_interactive = True
    launch = Launch(choices)
    if names := launch.ignored_files:
        print(visible(f"{', '.join(names)} in {launch.folder} can run programs and redirect keys."))
        with suppress(EOFError):
            answer = await PromptSession[str]().prompt_async("Trust this folder? [y/N] ")
            if answer.strip().lower() in ("y", "yes"):
                launch.trust()
    if is_inline or not _is_capable():
        from andy_engine.cli.inline.terminal import run
    else:
        from andy_engine.cli.full_screen.app import run
    print(visible(await run(launch)), end="")
    return COMPLETED


def _is_capable() -> bool:
    columns, lines = shutil.get_terminal_size()
    return can_draw() and columns >= _FEWEST_COLUMNS and lines >= _FEWEST_LINES
