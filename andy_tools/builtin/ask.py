"""`ask_user`: a question for the person, through the host's prompt callback."""

import math
from typing import Annotated, Any, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from andy_tools.calls import Refuse, resolved
from andy_tools.context import ToolContext, state_of
from andy_tools.prompts import Question
from andy_tools.results import ToolError
from andy_tools.tool import tool

_Text = Annotated[str, Field(min_length=1, max_length=5000)]
_Options = Annotated[tuple[str, ...], Field(max_length=20)]


class Step(TypedDict):
    question: _Text
    options: NotRequired[_Options]
    multiple: NotRequired[bool]


@tool(effect="idempotent", timeout=math.inf)
async def ask_user(
    context: ToolContext,
    question: _Text,
    options: _Options = (),
    multiple: bool = False,
    more: Annotated[tuple[Step, ...], Field(max_length=5)] = (),
) -> str:
    """Ask the user something that only they can tell you, with choices if that helps.

    Args:
        multiple: They may pick several options.
        more: Further questions to ask at the same time.
    """
    if state_of(context).prompt is None:
        raise ToolError("There is nobody to ask. Use your own judgment, and say what you assumed.")
    steps = [Step(question=question, options=options, multiple=multiple), *more]
    fields = {f"answer_{number}": _field(step) for number, step in enumerate(steps, 1)}
    asked = Question(
        text="\n".join(map(_line, steps)) if more else question,
        options=() if more else options,
        form={"type": "object", "properties": fields} if more or multiple else None,
        context=context,
    )
    if isinstance(answer := await resolved(state_of(context).prompt(asked)), Refuse):
        raise ToolError(f"The user declined to answer. {answer.reason}")
    return str(answer)


def _line(step: Step) -> str:
    """For a host that shows no forms."""
    return step["question"] + (f" ({' / '.join(step['options'])})" if step.get("options") else "")


def _field(step: Step) -> dict[str, Any]:
    title, options = step["question"], list(step.get("options", ()))
    if step.get("multiple") and options:  # the one kind of list that MCP's forms allow
        return {"title": title, "type": "array", "items": {"type": "string", "enum": options}}
    # `examples` and not `enum`, since the person may answer in their own words.
    return {"title": title, "type": "string", "examples": options}
