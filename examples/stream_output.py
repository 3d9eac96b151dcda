"""A typed answer is shown while it is being written."""

import asyncio

from pydantic import BaseModel

from andy_engine import AndyContainer, OutputDelta
from andy_engine.testing import ScriptedProvider, call

container = AndyContainer()


class Whale(BaseModel):
    name: str
    metres: float


async def main() -> None:
    async for event in container.agent(output_type=Whale).stream("Which whale is longest?"):
        if isinstance(event, OutputDelta):
            print(event.partial)


if not container.settings().model:  # with no ANDY_MODEL, a script stands in
    container.llm_provider.override(
        ScriptedProvider([call("final_answer", name="The blue whale", metres=30)])
    )
asyncio.run(main())
