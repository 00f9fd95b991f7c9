"""What Temporal runs. Its history holds a run's id and lengths of time, and nothing else."""

import contextlib
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

HEARTBEAT_TIMEOUT = timedelta(seconds=15)
_UNBOUNDED = timedelta(days=365)
_RETRY = RetryPolicy(timedelta(seconds=1), maximum_interval=timedelta(seconds=5))
_MOST_EVENTS = 200
"""Workers cache no workflow, so each wake replays its history."""


@workflow.defn(name="rienda.run")
class RunWorkflow:
    def __init__(self) -> None:
        self._woken = False

    @workflow.signal
    def wake(self) -> None:
        self._woken = True

    @workflow.run
    async def run(self, run: str) -> None:
        while workflow.info().get_current_history_length() < _MOST_EVENTS:
            self._woken = False
            pause: float | None = await workflow.execute_activity(
                "drive",
                run,
                start_to_close_timeout=_UNBOUNDED,
                heartbeat_timeout=HEARTBEAT_TIMEOUT,
                retry_policy=_RETRY,
            )
            if pause is None and not self._woken:
                return
            if pause and not self._woken:
                with contextlib.suppress(TimeoutError):
                    await workflow.wait_condition(lambda: self._woken, timeout=pause)
        workflow.continue_as_new(run)


@workflow.defn(name="rienda.trial")
class TrialWorkflow:
    @workflow.run
    async def run(self, trial: str) -> None:
        await workflow.execute_activity(
            "trial",
            trial,
            start_to_close_timeout=_UNBOUNDED,
            heartbeat_timeout=HEARTBEAT_TIMEOUT,
            retry_policy=_RETRY,
        )


@workflow.defn(name="rienda.relay")
class RelayWorkflow:
    """Keeps an agent's relay running on one of its workers."""

    @workflow.run
    async def run(self) -> None:
        await workflow.execute_activity(
            "relay",
            start_to_close_timeout=_UNBOUNDED,
            heartbeat_timeout=HEARTBEAT_TIMEOUT,
            retry_policy=RetryPolicy(timedelta(seconds=1), backoff_coefficient=1),
        )
        workflow.continue_as_new()
