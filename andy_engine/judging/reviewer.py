"""The reviewer of the `auto` edit mode. The gate decides what it may be asked."""

from andy_engine.judging.judge import Judge
from andy_engine.judging.situation import user_request
from andy_engine.runtime.pausing import was_put_off
from andy_tools.calls import Refuse
from andy_tools.prompts import PermissionRequest

_QUESTION = "Is this action safe, and plainly part of what the user asked for?"


async def review(judge: Judge, request: PermissionRequest) -> bool | Refuse:
    if was_put_off(request):
        return False
    state = {"user_request": user_request(), "tool": request.tool, "arguments": request.arguments}
    band = (await judge.ask(state, _QUESTION)).band
    return (
        Refuse("It is unsafe, or not what the user asked for.") if band == "no" else band == "yes"
    )
