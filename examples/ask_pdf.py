"""Ask about a PDF. The arguments, if any, are its path and the question."""

import asyncio
import sys
from pathlib import Path

from andy_engine import AndyContainer
from andy_engine.testing import ScriptedProvider
from andy_tools import File

path, question = sys.argv[1:] or (str(Path(__file__).with_name("invoice.pdf")), "The total?")
container = AndyContainer()


async def main() -> None:
    async with container.lifespan():
        print((await container.agent().process_message([question, File.from_path(path)])).response)


if not container.settings().model:  # with no ANDY_MODEL, a script stands in
    container.llm_provider.override(ScriptedProvider(["The total is 42 euros."]))
asyncio.run(main())
