"""What `andy_engine` exports."""

from andy_engine.agent import AgentBusyError, SimpleAgent
from andy_engine.container import AndyContainer
from andy_engine.context.checkpoint import AgentCheckpointContext
from andy_engine.context.digest import CallRecord
from andy_engine.delegation.children import ChildInfo
from andy_engine.delegation.tools import Delegation
from andy_engine.delegation.types import AgentType
from andy_engine.events.result import SimpleAgentResult
from andy_engine.events.types import (
    AttemptDiscarded,
    ContinuationProgress,
    Event,
    MessageAdded,
    ModelCalled,
    ModelReplied,
    PlanChanged,
    ReasoningDelta,
    TextDelta,
    ToolCalled,
    ToolProgress,
    ToolStarted,
)
from andy_engine.journal.identity import AgentIdentity
from andy_engine.journal.messages import (
    AssistantMessage,
    Notice,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from andy_engine.journal.plan import Plan, PlanItem
from andy_engine.journal.requests import PendingRequest
from andy_engine.journal.stop_reason import StopReason
from andy_engine.journal.transcript import TranscriptError
from andy_engine.journal.usage import Usage
from andy_engine.llm.config import ModelSettings
from andy_engine.llm.errors import ProviderError
from andy_engine.llm.prices import Prices
from andy_engine.llm.provider import DeltaSink, LlmProvider, ModelProfile, ModelReply, ModelRequest
from andy_engine.llm.retry import RetryPolicy
from andy_engine.media.jobs import MediaError, MediaResult
from andy_engine.policies.continuation import AgentContinuationPolicy
from andy_engine.runtime.budget import Budget
from andy_engine.runtime.hooks import Hooks, RunInfo
from andy_engine.settings import Settings
from andy_engine.settings.sources import SettingsError
from andy_engine.stores.errors import SessionBusyError, StoreError
from andy_engine.stores.store import Store

__all__ = [
    "AgentBusyError",
    "AgentCheckpointContext",
    "AgentContinuationPolicy",
    "AgentIdentity",
    "AgentType",
    "AndyContainer",
    "AssistantMessage",
    "AttemptDiscarded",
    "Budget",
    "CallRecord",
    "ChildInfo",
    "ContinuationProgress",
    "Delegation",
    "DeltaSink",
    "Event",
    "Hooks",
    "LlmProvider",
    "MediaError",
    "MediaResult",
    "MessageAdded",
    "ModelCalled",
    "ModelProfile",
    "ModelReplied",
    "ModelReply",
    "ModelRequest",
    "ModelSettings",
    "Notice",
    "PendingRequest",
    "Plan",
    "PlanChanged",
    "PlanItem",
    "Prices",
    "ProviderError",
    "ReasoningDelta",
    "RetryPolicy",
    "RunInfo",
    "SessionBusyError",
    "Settings",
    "SettingsError",
    "SimpleAgent",
    "SimpleAgentResult",
    "StopReason",
    "Store",
    "StoreError",
    "TextDelta",
    "ToolCall",
    "ToolCalled",
    "ToolMessage",
    "ToolProgress",
    "ToolStarted",
    "TranscriptError",
    "Usage",
    "UserMessage",
]
