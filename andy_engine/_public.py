"""What `andy_engine` exports."""

from andy_engine.agent import AgentBusyError as AgentBusyError, SimpleAgent as SimpleAgent
from andy_engine.container import AndyContainer as AndyContainer
from andy_engine.container.resources import run_resources as run_resources
from andy_engine.context.checkpoint import AgentCheckpointContext as AgentCheckpointContext
from andy_engine.context.work import CallRecord as CallRecord
from andy_engine.delegation.children import ChildInfo as ChildInfo
from andy_engine.delegation.tools import Delegation as Delegation
from andy_engine.delegation.types import AgentType as AgentType
from andy_engine.events.result import SimpleAgentResult as SimpleAgentResult
from andy_engine.events.types import (
    AgentChanged as AgentChanged,
    AttemptDiscarded as AttemptDiscarded,
    ContinuationProgress as ContinuationProgress,
    Event as Event,
    MessageAdded as MessageAdded,
    ModelCalled as ModelCalled,
    ModelReplied as ModelReplied,
    OptionsChanged as OptionsChanged,
    OutputDelta as OutputDelta,
    PlanChanged as PlanChanged,
    ReasoningDelta as ReasoningDelta,
    TaskEnded as TaskEnded,
    TaskOutput as TaskOutput,
    TextDelta as TextDelta,
    TextQueued as TextQueued,
    ToolCalled as ToolCalled,
    ToolProgress as ToolProgress,
    ToolStarted as ToolStarted,
)
from andy_engine.journal.identity import AgentIdentity as AgentIdentity
from andy_engine.journal.messages import (
    AssistantMessage as AssistantMessage,
    Citation as Citation,
    Notice as Notice,
    ToolCall as ToolCall,
    ToolMessage as ToolMessage,
    UserMessage as UserMessage,
)
from andy_engine.journal.plan import Plan as Plan, PlanItem as PlanItem
from andy_engine.journal.requests import PendingRequest as PendingRequest
from andy_engine.journal.stop_reason import StopReason as StopReason
from andy_engine.journal.transcript import TranscriptError as TranscriptError
from andy_engine.journal.usage import Usage as Usage
from andy_engine.llm.config import ModelSettings as ModelSettings
from andy_engine.llm.errors import ProviderError as ProviderError
from andy_engine.llm.prices import Prices as Prices
from andy_engine.llm.provider import (
    DeltaSink as DeltaSink,
    LlmProvider as LlmProvider,
    ModelProfile as ModelProfile,
    ModelReply as ModelReply,
    ModelRequest as ModelRequest,
)
from andy_engine.llm.retry import RetryPolicy as RetryPolicy
from andy_engine.media.jobs import MediaError as MediaError, MediaResult as MediaResult
from andy_engine.policies.continuation import AgentContinuationPolicy as AgentContinuationPolicy
from andy_engine.runtime.budget import Budget as Budget
from andy_engine.runtime.definition import AgentDefinition as AgentDefinition
from andy_engine.runtime.hooks import Hooks as Hooks, RunInfo as RunInfo
from andy_engine.runtime.run_scope import RunScope as RunScope
from andy_engine.settings import Settings as Settings
from andy_engine.settings.sources import SettingsError as SettingsError
from andy_engine.stores.budgets import Balance as Balance
from andy_engine.stores.errors import SessionBusyError as SessionBusyError, StoreError as StoreError
from andy_engine.stores.store import Store as Store
