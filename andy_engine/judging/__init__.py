"""Small questions to a model about a state, and the hooks that are built on them."""

from andy_engine.judging.guards import completion_check, content_guard, result_filter, tool_guard
from andy_engine.judging.judge import Judge
from andy_engine.judging.questions import Answer, Choice, Score, YesNo
from andy_engine.judging.routers import agent_router, model_router, skill_relevance, tool_relevance
from andy_engine.judging.situation import Approval, unanswered_text, user_request

__all__ = [
    "Answer",
    "Approval",
    "Choice",
    "Judge",
    "Score",
    "YesNo",
    "agent_router",
    "completion_check",
    "content_guard",
    "model_router",
    "result_filter",
    "skill_relevance",
    "tool_guard",
    "tool_relevance",
    "unanswered_text",
    "user_request",
]
