"""`ask_user`: a question for the person, through the host's prompt callback."""

import math
from typing import Annotated

from pydantic import Field

from andy_tools.calls import Refuse, resolved
from andy_tools.context import ToolContext, state_of
from andy_tools.prompts import Question
from andy_tools.results import ToolError
from andy_tools.tool import tool


@tool(effect="idempotent", timeout=math.inf)
async def ask_user(
    context: ToolContext,
    question: Annotated[str, Field(min_length=1, max_length=5000)],
    options: Annotated[tuple[str, ...], Field(max_length=20)] = (),
) -> str:
    """Ask the user something that only they can tell you, with choices if that helps."""
    if state_of(context).prompt is None:
        raise ToolError("There is nobody to ask. Use your own judgment, and say what you assumed.")
    answer = await resolved(
        state_of(context).prompt(Question(text=question, options=options, context=context))
    )
    if isinstance(answer, Refuse):
        raise ToolError(f"The user declined to answer. {answer.reason}")
    return str(answer)
