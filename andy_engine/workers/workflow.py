"""The workflow of one run, and how it is started."""

from dataclasses import replace
from datetime import timedelta

from temporalio import workflow
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.envconfig import ClientConfig

from andy_engine.runtime.trace_context import current_trace
from andy_engine.settings import Settings
from andy_tools.support.frozen import frozen

ACTIVITY = "andy.carry_on"
HEARTBEAT_TIMEOUT = timedelta(seconds=10)
_START_TIMEOUT = timedelta(seconds=5)


@frozen
class Assignment:
    session_id: str
    user_id: str
    trace: dict[str, str] | None = None
    """The trace context of the request that this activity serves."""


# It does no I/O, so the sandbox, which would import the whole engine again, is not needed.
@workflow.defn(name="andy.run", sandboxed=False)
class RunWorkflow:
    def __init__(self) -> None:
        self._has_work = True
        self._trace: dict[str, str] | None = None

    @workflow.run
    async def run(self, assignment: Assignment) -> None:
        while self._has_work:
            self._has_work, trace, self._trace = False, self._trace, None
            await workflow.execute_activity(
                ACTIVITY,
                replace(assignment, trace=trace),
                start_to_close_timeout=timedelta(days=365),  # a run has limits of its own
                heartbeat_timeout=HEARTBEAT_TIMEOUT,
                retry_policy=RetryPolicy(maximum_interval=timedelta(seconds=30)),
            )

    @workflow.signal
    def wake(self, trace: dict[str, str] | None = None) -> None:
        """An answer may be stored just as the activity that paused is returning.

        So one workflow can serve several requests, and each trace comes with its own signal.
        """
        self._has_work = True
        self._trace = trace or self._trace  # a sweep has none


async def connect(settings: Settings, *, lazy: bool = False) -> Client:
    """The namespace, TLS and an API key come from Temporal's own TEMPORAL_* variables."""
    if settings.temporal_address is None:
        raise ValueError("Set temporal_address, such as ANDY_TEMPORAL_ADDRESS=localhost:7233.")
    options = ClientConfig.load_client_connect_config()
    options["target_host"] = settings.temporal_address
    return await Client.connect(**options, lazy=lazy)


async def dispatch(client: Client, task_queue: str, assignment: Assignment) -> None:
    await client.start_workflow(
        RunWorkflow.run,
        assignment,
        id=f"{task_queue}/{assignment.session_id}",
        task_queue=task_queue,
        start_signal="wake",
        start_signal_args=[trace] if (trace := current_trace()) else [],
        rpc_timeout=_START_TIMEOUT,
    )
