"""Conversations that live in a store, and survive the process that began them."""

from andy_engine.sessions.commands import Command, Expansion
from andy_engine.sessions.manager import OwnedSessions, Sessions, WaitingRequest
from andy_engine.sessions.session import ScheduledMessage, Session, SessionState, Submission
from andy_engine.sessions.statistics import Statistics
from andy_engine.sessions.tasks import TaskInfo
from andy_engine.stores.records import SessionInfo

__all__ = [
    "Command",
    "Expansion",
    "OwnedSessions",
    "ScheduledMessage",
    "Session",
    "SessionInfo",
    "SessionState",
    "Sessions",
    "Statistics",
    "Submission",
    "TaskInfo",
    "WaitingRequest",
]
